/* Looks for another tool's wildcards in a template's document, and says how chit spells them. The
 * document need not be valid: what has the wrong shape is left to template_parse. */
#include "broker/policy/core/foreign.h"

#include <stdio.h>
#include <string.h>

enum { WRITTEN_MAX = 4 * PATTERN_MAX }; /* bounds the search, whose cost is quadratic */

struct written {
    const char *text;
    enum foreign_field field;
    const json_t *specs;
};

static void add_own(const struct foreign *foreign, struct buf *out)
{
    if (foreign->param.left)
        buf_printf(out, "${%.*s}", (int)foreign->param.left, foreign->param.at);
    else if (foreign->choices.left)
        buf_add(out, foreign->found.at, foreign->found.left);
    else if (*foreign->own != '*' || !out->len || out->data[out->len - 1] != '*')
        buf_add_text(out, foreign->own);
}

/* The text in quotes and in chit's spelling, with `choice` in the place of its first list. */
static void add_respelt(const struct written *written, const struct reader *choice, struct buf *out)
{
    struct foreign foreign;
    size_t from = 0;

    buf_add_char(out, '"');
    while (foreign_find(written->text, from, written->field, written->specs, &foreign)) {
        buf_add(out, foreign.before.at, foreign.before.left);
        from += foreign.before.left + foreign.found.left;
        if (choice && foreign.choices.left) {
            buf_add(out, choice->at, choice->left);
            choice = NULL;
        } else {
            add_own(&foreign, out);
        }
    }
    buf_printf(out, "%s\"", written->text + from);
}

static void add_choices(const struct written *written, struct reader choices, const char *key,
                        struct buf *hint)
{
    char separator = memchr(choices.at, '|', choices.left) ? '|' : ',';
    bool takes_list =
        text_starts(key, "refs") || written->field == IN_VALUE || written->field == IN_ARN;
    struct reader choice;

    buf_printf(hint, "write %s",
               takes_list                   ? "the list ["
               : written->field == IN_MATCH ? "one pattern with *, or a template for each of "
                                            : "one rule for each of ");
    for (size_t i = 0; i < LIST_MAX && reader_field(&choices, separator, &choice); i++) {
        choice = reader_trim(choice);
        buf_add_text(hint, i ? ", " : "");
        add_respelt(written, &choice, hint);
    }
    buf_add_text(hint, takes_list ? "]" : "");
}

static void add_hint(const struct written *written, const struct foreign *foreign, const char *key,
                     struct buf *hint)
{
    if (foreign->choices.left) {
        add_choices(written, foreign->choices, key, hint);
    } else if (written->field == IN_PREFIX && !foreign->param.left) {
        buf_add_text(hint, "a prefix covers all keys below it and has no wildcard: end it before "
                           "that part, or write a parameter as ${name}");
    } else {
        buf_add_text(hint, "write ");
        add_respelt(written, NULL, hint);
        if (!foreign->param.left)
            buf_add_text(hint, "; chit has only *, ** and ${parameter}");
    }
    if (written->field == IN_PATH)
        buf_add_text(hint, "; percent-encode a mark that the path really has");
}

static bool check_text(const struct binding *binding, const char *key, const char *text,
                       enum foreign_field field, struct err *err)
{
    const struct written written = {text, field, binding->specs};
    struct foreign foreign;
    AUTO(buf) hint = {0};

    if (!text || strlen(text) > WRITTEN_MAX ||
        !foreign_find(text, 0, field, binding->specs, &foreign))
        return true;
    add_hint(&written, &foreign, key, &hint);
    return buf_check(&hint, err) &&
           field_fail(binding, key, err, buf_text(&hint),
                      "\"%.*s\" is another tool's syntax, which chit would take letter for letter",
                      (int)foreign.found.left, foreign.found.at);
}

/* A string or a list of them. */
static bool check_value(const struct binding *binding, const char *key, const json_t *value,
                        enum foreign_field field, struct err *err)
{
    char entry_key[96];

    for (size_t i = 0; i < json_array_size(value) && i < LIST_MAX; i++) {
        (void)snprintf(entry_key, sizeof entry_key, "%.64s[%zu]", key, i);
        if (!check_text(binding, entry_key, string_at(value, i), field, err))
            return false;
    }
    return check_text(binding, key, json_string_value(value), field, err);
}

/* The other members take so few marks that template_parse refuses such a slip. */
bool foreign_check_members(const struct binding *binding, const json_t *object, struct err *err)
{
    static const struct {
        const char *key;
        enum foreign_field field;
    } members[] = {
        {"path", IN_PATH},     {"repo", IN_NAME},   {"refs", IN_NAME},   {"prefix", IN_PREFIX},
        {"resources", IN_ARN}, {"origin", IN_HOST}, {"follow", IN_HOST}, {"match", IN_MATCH},
    };
    const char *name;
    json_t *value;
    char key[80];

    for (size_t i = 0; i < COUNT(members); i++)
        if (!check_value(binding, members[i].key, json_object_get(object, members[i].key),
                         members[i].field, err))
            return false;
    json_object_foreach (json_object_get(object, "query"), name, value) {
        (void)snprintf(key, sizeof key, "query.%.64s", name);
        if (!check_value(binding, key, value, IN_VALUE, err))
            return false;
    }
    return true;
}

bool template_check_syntax(const json_t *document, struct err *err)
{
    static const char *const lists[] = {"allow", "deny"};
    json_t *specs = json_object_get(document, "params"), *spec;
    struct binding binding = {.specs = specs};
    const char *name;

    if (!foreign_check_members(&binding, document, err))
        return false;
    for (size_t list = 0; list < COUNT(lists); list++) {
        const json_t *rules = json_object_get(document, lists[list]);

        for (size_t i = 0; i < json_array_size(rules); i++) {
            (void)snprintf(binding.place, sizeof binding.place, "%s[%zu]", lists[list], i);
            if (!foreign_check_members(&binding, json_array_get(rules, i), err))
                return false;
        }
    }
    binding.specs = NULL; /* a `match` can name no parameter */
    json_object_foreach (specs, name, spec) {
        (void)snprintf(binding.place, sizeof binding.place, "params.%.20s", name);
        if (!foreign_check_members(&binding, spec, err))
            return false;
    }
    return true;
}

json_t *template_syntax_warning(const json_t *document)
{
    struct err err;

    if (template_check_syntax(document, &err))
        return NULL;
    AUTO_FREE char *text = text_format("template '%s': %s; %s", json_get_string(document, "name"),
                                       err.message, err.hint);
    return json_text(text);
}
