#include "broker/policy/rules/graphql_select.h"

#include "base/document.h"
#include "broker/policy/core/pattern.h"
#include "broker/policy/core/policy_limits.h"

enum { SELECT_LIMITS_MAX = 32 /* one bit each */, SELECT_DEPTH_MAX = 64 };

#define NAME_BYTES LOWER UPPER DIGITS "_"
#define HINT "write it like [{\"below\": [\"owner\"], \"objects\": [], \"values\": [\"login\"]}]"

static bool check_name(const struct binding *binding, const char *key, struct buf *name)
{
    return text_only(buf_text(name), NAME_BYTES "*") ||
           field_fail(binding, key, "name a field, or write * for any",
                      "\"%.200s\" is not a field's name", buf_text(name));
}

json_t *select_read(const struct binding *binding)
{
    static const char *const keys[] = {"below", "objects", "values", "never", NULL};
    const json_t *written = field_value(binding, "select");
    json_auto_t *normal = json_array();

    if (binding->deny || !json_array_size(written) ||
        json_array_size(written) > SELECT_LIMITS_MAX) {
        field_fail(binding, "select", HINT, "must be a list of 1 to %d limits, in an allow rule",
                   SELECT_LIMITS_MAX);
        return NULL;
    }
    JSON_EACH (i, limit, written) {
        const struct binding at =
            binding_at(binding, limit, "%.16s.select[%zu]", binding->place, i);

        json_array_append_new(normal, json_object());
        if (!document_check_keys(limit, at.place, keys, at.err))
            return NULL;
        JSON_EACH_MEMBER (key, names, limit)
            if (!field_list(&at, names, key, SLOT_NONE, check_name,
                            add_list(json_array_get(normal, i), key)))
                return NULL;
    }
    return json_incref(normal);
}

/* A list that is left out has every name. */
static bool lists(const json_t *limit, const char *key, const char *name)
{
    const json_t *names = json_object_get(limit, key);

    return !names || patterns_match(names, name, 0);
}

static uint32_t limits_below(const json_t *select, const char *field)
{
    uint32_t bits = 0;

    JSON_EACH (i, limit, select)
        bits |= (uint32_t)lists(limit, "below", field) << i;
    return bits;
}

static bool passes(const json_t *select, uint32_t in_force, const char *name, bool is_object)
{
    JSON_EACH (i, limit, select)
        if ((in_force >> i & 1) && (!lists(limit, is_object ? "objects" : "values", name) ||
                                    patterns_match(json_object_get(limit, "never"), name, 0)))
            return false;
    return true;
}

bool select_allows(const json_t *select, const char *field, const char *selection, struct buf *why)
{
    struct {
        struct reader name;
        uint32_t in_force;
    } open[SELECT_DEPTH_MAX] = {{reader_of_text(field), limits_below(select, field)}};
    struct reader in = reader_of_text(selection);
    size_t depth = 0;

    while (in.left) {
        if (depth && reader_skip(&in, "}")) {
            depth--;
            continue;
        }
        struct reader word = reader_span(&in, NAME_BYTES);
        AUTO_FREE char *name = xstrndup((const char *)word.at, word.left);
        bool is_object = reader_skip(&in, "{");

        if (is_object ? depth + 1 == SELECT_DEPTH_MAX : !reader_skip(&in, " "))
            return false;
        if (!text_equal(name, "__typename") &&
            !passes(select, open[depth].in_force, name, is_object)) {
            for (size_t i = 0; why && i <= depth; i++)
                buf_printf(why, "%.*s.", (int)open[i].name.left, open[i].name.at);
            if (why)
                buf_printf(why, "%s may not be selected", name);
            return false;
        }
        if (is_object) {
            open[depth + 1].name = word;
            open[depth + 1].in_force = open[depth].in_force | limits_below(select, name);
            depth++;
        }
    }
    return true;
}
