#include "broker/policy/review/narrow.h"

#include "broker/policy/core/foreign.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

json_t *object_copy(const json_t *object)
{
    json_auto_t *copy = json_object();

    return json_object_update(copy, (json_t *)object) == 0 ? MOVE(copy) : NULL;
}

const char *narrow_subject_key(const struct rule *rule)
{
    if (rule->type == &git_rules)
        return "repo";
    if (rule->type == &s3_rules)
        return "prefix";
    return rule->type == &http_rules && !json_get_bool(rule->normal, "python_names") ? "path"
                                                                                     : NULL;
}

const char *narrow_list_key(const struct rule *rule)
{
    if (rule->type == &git_rules)
        return json_object_get(rule->normal, "refs") ? "refs" : NULL;
    if (rule->type == &graphql_rules)
        return "fields";
    /* One AWS request may need several actions, which the log does not show. */
    return rule->type == &aws_rules ? NULL : rule->type->name;
}

/* The length of a written pattern up to the end of its last parameter. */
static size_t head_len(const char *written)
{
    size_t len = 0;

    for (const char *at = written; (at = strstr(at, "${")) && (at = strchr(at, '}'));)
        len = (size_t)(++at - written);
    return len;
}

static void add_with_task_as(const char *text, const char *task, const char *stand_in,
                             struct buf *out)
{
    struct reader in = reader_of_text(text), before;

    while (reader_until(&in, task, &before))
        buf_printf(out, "%.*s%s", (int)before.left, before.at, stand_in);
    buf_add(out, in.at, in.left);
}

/* Whether `tail` matches `rest` whatever stands before both, and whatever the task's id is. */
static bool always_matches(const char *tail, const char *rest, const char *task, bool at_start,
                           bool *failed)
{
    static const char *const leads[] = {"x", "x/"};
    bool matches = true;

    for (size_t i = 0; i < COUNT(leads); i++) {
        AUTO(buf) pattern = {0};
        AUTO(buf) text = {0};

        buf_printf(&pattern, "%s%s", at_start ? "" : leads[i], tail);
        buf_add_text(&text, at_start ? "" : leads[i]);
        add_with_task_as(rest, task, "\x01", &text); /* only a wildcard matches this */
        *failed |= pattern.failed || text.failed;
        matches &= pattern_matches(buf_text(&pattern), buf_text(&text));
    }
    return matches;
}

/* Keeps the written pattern up to its last parameter, and spells out the rest as it was used. */
static bool narrow_pattern(const struct binding *binding, const char *written, enum slot slot,
                           const char *used, struct buf *out, struct err *err)
{
    size_t len = head_len(written);
    AUTO(buf) head = {0};
    AUTO(buf) rest = {0};

    buf_add(out, written, len);
    if (!buf_check(out, err) || !params_expand(binding, "", buf_text(out), slot, &head, err))
        return false;
    if (!strchr(written + len, '*') || strchr(buf_text(&head), '*') ||
        strncasecmp(used, buf_text(&head), head.len) != 0 || strpbrk(used + head.len, "*$") ||
        !always_matches(written + len, used + head.len, binding->task, len == 0, &out->failed)) {
        buf_add_text(out, written + len);
        return buf_check(out, err);
    }
    if (slot == SLOT_PATH)
        buf_add_percent(&rest, reader_of_text(used + head.len), "/%@+=!:,");
    else
        buf_add_text(&rest, used + head.len);
    add_with_task_as(buf_text(&rest), binding->task, "${task}", out);
    return buf_check(&rest, err) && buf_check(out, err);
}

/* The folder of the key. */
static void narrow_prefix(const char *written, const char *bound, const char *key, const char *task,
                          struct buf *out)
{
    const char *rest = key + strlen(bound);
    const char *end = memrchr(rest, '/', strcspn(rest, "*?$"));
    AUTO(buf) folder = {0};

    buf_add_text(out, written ? written : "");
    if (end && *rest != '/')
        buf_add(&folder, rest, (size_t)(end + 1 - rest));
    add_with_task_as(buf_text(&folder), task, "${task}", out);
    out->failed |= folder.failed;
}

static bool narrow_subject(const struct binding *binding, const struct rule *rule,
                           const struct action *action, const struct part *part, json_t *narrow,
                           struct err *err)
{
    const char *key = narrow_subject_key(rule),
               *written = key ? json_get_string(narrow, key) : NULL;
    bool path = rule->type == &http_rules;
    AUTO(buf) text = {0};

    if (!key)
        return true;
    if (rule->type == &s3_rules)
        narrow_prefix(written, json_get_string(rule->normal, key), part->name, binding->task,
                      &text);
    else if (!narrow_pattern(binding, written, path ? SLOT_PATH : SLOT_PATTERN,
                             buf_text(path ? &action_of_part(action, part)->path : &action->repo),
                             &text, err))
        return false;
    return put_buf(narrow, key, &text, err);
}

/* Narrows the first of the written patterns that matches the name. */
static bool narrow_name(const struct binding *binding, const json_t *written, const char *name,
                        struct buf *out, struct err *err)
{
    size_t count = json_is_array(written) ? json_array_size(written) : 1;

    for (size_t i = 0; i < count; i++) {
        const char *pattern =
            json_is_array(written) ? string_at(written, i) : json_string_value(written);
        AUTO(buf) bound = {0};

        if (!params_expand(binding, "", pattern, SLOT_PATTERN, &bound, err))
            return false;
        if (pattern_matches(buf_text(&bound), name))
            return narrow_pattern(binding, pattern, SLOT_PATTERN, name, out, err);
    }
    buf_add_text(out, name); /* __typename, which every graphql rule allows */
    return true;
}

static bool narrow_list(const struct binding *binding, const struct rule *rule,
                        const struct part *part, json_t *narrow, struct err *err)
{
    const char *key = narrow_list_key(rule);
    json_auto_t *list = json_array();
    AUTO(buf) entry = {0};

    if (!key)
        return true;
    if (text_equal(key, rule->type->name))
        buf_add_text(&entry, part->op);
    else if (part->name &&
             !narrow_name(binding, json_object_get(narrow, key), part->name, &entry, err))
        return false;
    return buf_check(&entry, err) && (!entry.len || append(list, json_text(entry.data), err)) &&
           put(narrow, key, MOVE(list), err);
}

/* Not every name can be written as a pattern, so the result is tried on the request. */
static bool still_allows(const struct binding *binding, const json_t *document,
                         const json_t *written, json_t *narrow, const struct action *action,
                         const struct part *part, struct err *err)
{
    json_auto_t *whole = object_copy(narrow);
    AUTO(rule) rule = {0};

    if (!whole)
        return err_no_memory(err);
    if (action->preamble && !put(whole, "refs", json_incref(json_object_get(written, "refs")), err))
        return false;
    if (!foreign_check_members(binding, whole, err) ||
        !rule_parse(binding, whole, document, &rule, err))
        return false;
    return rule_allows(&rule, action, part) || err_set(err, ERR_MALFORMED, "", "too narrow");
}

bool narrow_rule(const struct binding *binding, const json_t *document, const struct rule *rule,
                 const struct action *action, const struct part *part, bool keep_subject,
                 json_t **out, struct err *err)
{
    const json_t *written = json_array_get(json_object_get(document, "allow"), rule->index);
    json_auto_t *narrow = object_copy(written);

    if (!narrow)
        return err_no_memory(err);
    if (!part->deletes)
        json_object_del(narrow, "delete");
    if (!action->upgrade)
        json_object_del(narrow, "websocket");
    if ((keep_subject || narrow_subject(binding, rule, action, part, narrow, err)) &&
        narrow_list(binding, rule, part, narrow, err) &&
        still_allows(binding, document, written, narrow, action, part, err)) {
        *out = MOVE(narrow);
        return true;
    }
    if (err->code == ERR_INTERNAL)
        return false;
    return (*out = object_copy(written)) || err_no_memory(err);
}

static bool has_optional(const json_t *specs)
{
    const char *name;
    json_t *spec;

    json_object_foreach ((json_t *)specs, name, spec)
        if (json_get_bool(spec, "optional"))
            return true;
    return false;
}

/* Two patterns are apart if, after the same literal start, they go on with different letters. A
 * zero may lead a number, which is the same without it. */
bool patterns_may_overlap(const char *a, const char *b, const json_t *specs)
{
    size_t len = common_prefix(a, b);
    const char *last_param = memrchr(a, '$', len);

    if (memchr(a, '*', len) || memchr(a, '%', len))
        return true;
    if (last_param &&
        (has_optional(specs) || !memchr(last_param, '}', (size_t)(a + len - last_param))))
        return true;
    return a[len] == '0' || b[len] == '0' || !isalnum((unsigned char)a[len]) ||
           !isalnum((unsigned char)b[len]) ||
           tolower((unsigned char)a[len]) == tolower((unsigned char)b[len]);
}
