#include "broker/policy/rules/arguments.h"

#include "base/document.h"
#include "broker/policy/core/params.h"
#include "broker/policy/rules/graphql_outline.h"
#include "broker/policy/rules/search_terms.h"

#include <strings.h>

#define HINT                                                                                       \
    "write a value, a list of them, {\"id_of\": ...} or {\"search\": ..., \"never\": [...]}"

static bool check_filled(const struct binding *binding, const char *key, struct buf *value)
{
    return value->len || field_fail(binding, key, HINT, "is empty");
}

static bool read_values(const struct binding *binding, const char *key, const json_t *written,
                        json_t *list)
{
    return field_list(binding, written, key, SLOT_LITERAL, check_filled, list) &&
           (json_array_size(list) || field_fail(binding, key, HINT, "is empty"));
}

/* The normal form has one of "is", "id_of" and "search", and every member is a list. */
static bool read_condition(const struct binding *binding, const char *key, const json_t *written,
                           json_t *normal)
{
    const bool is_id = json_is_string(json_object_get(written, "id_of"));

    if (!json_is_object(written))
        return read_values(binding, key, written, add_list(normal, "is"));
    if (json_object_size(written) != (is_id ? 1 : 2) ||
        (!is_id && !(json_get_string(written, "search") && json_object_get(written, "never"))))
        return field_fail(binding, key, HINT, "is no condition");
    JSON_EACH_MEMBER (name, value, written)
        if (!read_values(binding, key, value, add_list(normal, name)))
            return false;
    return true;
}

json_t *arguments_read(const struct binding *binding, const char *key, const json_t *written)
{
    json_auto_t *normal = json_object();

    if (binding->deny || !json_is_object(written) || json_object_size(written) > LIST_MAX) {
        field_fail(binding, key, "write it like {\"owner\": \"acme\"}, in an allow rule",
                   binding->deny ? "is only for an allow rule" : "must be an object");
        return NULL;
    }
    JSON_EACH_MEMBER (name, value, written) {
        AUTO_FREE char *place = text_format("%s.%.64s", key, name);

        if (!text_only(name, LOWER UPPER DIGITS "_-./")) {
            field_fail(binding, place, "write it like id, input.id or owner/name", "is no name");
            return NULL;
        }
        json_object_set_new(normal, name, json_object());
        if (!read_condition(binding, place, value, json_object_get(normal, name)))
            return NULL;
    }
    return json_incref(normal);
}

/* NULL unless the key is there once, and no other could be read as it, as "q[]" could. */
static const char *only_value(const struct decoded_query *given, struct reader name)
{
    struct reader pairs = buf_reader(&given->pairs), key, value;
    const char *found = NULL;

    while (reader_field(&pairs, '\0', &key) && reader_field(&pairs, '\0', &value)) {
        (void)reader_span(&key, " []");
        const char *text = (const char *)key.at;

        if (key.left < name.left || strncasecmp(text, (const char *)name.at, name.left) != 0 ||
            (text[name.left] && !strchr("[]", text[name.left])))
            continue;
        if (found || key.left != name.left || memcmp(text, name.at, name.left) != 0 ||
            (key.at != buf_reader(&given->pairs).at && text[-1]))
            return NULL;
        found = (const char *)value.at;
    }
    return found;
}

/* "owner/name" stands for the two values with a slash between them. */
static bool join_values(const struct decoded_query *given, const char *names, struct buf *out)
{
    struct reader in = reader_of_text(names), name;

    while (reader_field(&in, '/', &name)) {
        const char *value = only_value(given, name);

        if (!value || !*value)
            return false;
        buf_printf(out, "%s%s", out->len ? "/" : "", value);
    }
    return out->len > 0;
}

static bool is_listed(const json_t *list, const char *value)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcasecmp(string_at(list, i), value) == 0)
            return true;
    return false;
}

static bool meets(const char *name, const json_t *condition, const struct decoded_query *given)
{
    const json_t *owner = json_object_get(condition, "id_of");
    const char *term = string_at(json_object_get(condition, "search"), 0);
    AUTO_FREE char *mark = text_format(ID_MARK "%s", name);
    AUTO(buf) value = {0};
    AUTO(buf) seen = {0};

    if (given->unclear || !join_values(given, name, &value))
        return false;
    if (owner)
        return join_values(given, mark, &seen) && is_listed(owner, seen.data);
    return term ? search_is_confined(value.data, term, json_object_get(condition, "never"))
                : is_listed(json_object_get(condition, "is"), value.data);
}

static void describe_condition(const json_t *condition, struct buf *out)
{
    const char *owner = string_at(json_object_get(condition, "id_of"), 0);
    const char *term = string_at(json_object_get(condition, "search"), 0);

    if (owner)
        buf_printf(out, "an id of %s", owner);
    else if (term)
        buf_printf(out, "a search with %s", term);
    else
        buf_add_joined(out, json_object_get(condition, "is"), " or ");
}

static void explain(const char *name, const json_t *condition, struct buf *why)
{
    buf_printf(why, "%s must be ", name);
    describe_condition(condition, why);
    if (json_object_get(condition, "id_of"))
        buf_add_text(why, " that an earlier query has shown");
    if (json_object_get(condition, "search")) {
        buf_add_text(why, ", with any OR in parentheses, plain quotes, and no other ");
        buf_add_joined(why, json_object_get(condition, "never"), " ");
    }
}

bool arguments_allow(const json_t *wanted, const struct decoded_query *given, struct buf *why)
{
    JSON_EACH_MEMBER (name, condition, wanted) {
        /* A record has no values, so a past request is judged by its keys. */
        if (json_has_string(given->recorded_keys, name) || meets(name, condition, given))
            continue;
        if (why)
            explain(name, condition, why);
        return false;
    }
    return true;
}

void arguments_describe(const json_t *wanted, struct buf *out)
{
    const char *separator = " (";

    JSON_EACH_MEMBER (name, condition, wanted) {
        buf_printf(out, "%s%s is ", separator, name);
        describe_condition(condition, out);
        separator = ", ";
    }
    buf_add_text(out, json_object_size(wanted) ? ")" : "");
}
