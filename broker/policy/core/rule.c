/* The table of rule types, and what all rules share: an origin and an approval. */
#include "broker/policy/core/model.h"

#include "base/document.h"

#include <stdlib.h>
#include <string.h>

static const struct rule_type *const types[] = {
    &git_rules, &http_rules, &graphql_rules, &s3_rules, &aws_rules,
};

const char *const approval_names[] = {"none", "grant", "use", NULL};

const struct rule_type *rule_type_find(const char *name)
{
    for (size_t i = 0; i < COUNT(types); i++)
        if (text_equal(types[i]->name, name))
            return types[i];
    return NULL;
}

static bool fail_without_type(const struct binding *binding, const json_t *written, struct err *err)
{
    const char *names[COUNT(types) + 1] = {0}, *key;
    AUTO(buf) hint = {0};
    json_t *value;

    for (size_t i = 0; i < COUNT(types); i++) {
        names[i] = types[i]->name;
        buf_printf(&hint, "%s%s", i ? ", " : "a rule is an object with one of the keys ", names[i]);
    }
    json_object_foreach ((json_t *)written, key, value) {
        const char *nearest = text_nearest(key, names);

        if (nearest) {
            field_fail(binding, key, err, "", "unknown key");
            return err_hint(err, "did you mean \"%s\"? %s", nearest, buf_text(&hint));
        }
    }
    return field_fail(binding, "", err, buf_text(&hint), "names no type of rule");
}

static bool find_type(const struct binding *binding, const json_t *written, struct rule *rule,
                      struct err *err)
{
    for (size_t i = 0; i < COUNT(types); i++) {
        if (!json_object_get(written, types[i]->name))
            continue;
        if (rule->type)
            return field_fail(binding, "", err, "write one rule for each", "has both %s and %s",
                              rule->type->name, types[i]->name);
        rule->type = types[i];
    }
    if (!rule->type)
        return fail_without_type(binding, written, err);
    return document_check_keys(written, binding->place, rule->type->keys, err);
}

bool origin_read(const struct binding *binding, const char *key, const char *text, struct buf *out,
                 struct err *err)
{
    AUTO(buf) expanded = {0};

    if (!params_expand(binding, key, text, SLOT_ORIGIN, &expanded, err))
        return false;
    if (!origin_normalise(buf_text(&expanded), true, out, err))
        return field_blame(binding, key, err);
    if (!binding->plaintext && text_starts(buf_text(out), "http://"))
        return field_fail(binding, key, err,
                          "use https://, or set \"plaintext\": true to send requests in clear",
                          "%s is not encrypted", buf_text(out));
    return true;
}

static bool parse_origin(const struct binding *binding, const json_t *written,
                         const json_t *defaults, struct rule *rule, struct err *err)
{
    const char *text = json_get_string(defaults, "origin");
    AUTO(buf) origin = {0};

    if (json_object_get(written, "origin") && !field_string(binding, written, "origin", &text, err))
        return false;
    if (!text)
        return field_fail(binding, "origin", err,
                          "name an \"origin\" in the rule, or one for the whole template",
                          "is missing");
    if (!origin_read(binding, "origin", text, &origin, err) ||
        !put_buf(rule->normal, "origin", &origin, err))
        return false;
    rule->origin = json_get_string(rule->normal, "origin");
    return true;
}

static bool parse_approval(const struct binding *binding, const json_t *written,
                           const json_t *defaults, struct rule *rule, struct err *err)
{
    const char *word = json_get_string(defaults, "approval");
    bool own = json_object_get(written, "approval") != NULL;
    size_t level = APPROVAL_NONE;

    if (own && binding->deny)
        return field_fail(binding, "approval", err, "move it to an allow rule",
                          "nobody can approve what a deny rule refuses");
    if (own && !field_string(binding, written, "approval", &word, err))
        return false;
    if (word && !binding->deny &&
        !field_choice(binding, "approval", word, approval_names, &level, err))
        return false;
    rule->approval = (enum approval_level)level;
    return !own || put(rule->normal, "approval", json_string(word), err);
}

bool rule_parse(const struct binding *binding, const json_t *written, const json_t *defaults,
                struct rule *rule, struct err *err)
{
    rule->deny = binding->deny;
    if (!(rule->normal = json_object()))
        return err_no_memory(err);
    if (!find_type(binding, written, rule, err) ||
        !parse_origin(binding, written, defaults, rule, err) ||
        !rule->type->parse(binding, written, rule, err) ||
        !parse_approval(binding, written, defaults, rule, err))
        return false;
    rule->ops = json_object_get(rule->normal, rule->type->name);
    return true;
}

void rule_drop(struct rule *rule)
{
    json_decref(rule->normal);
    free(rule->bucket_origin);
    free(rule->folded);
}

bool rule_names_origin(const struct rule *rule, const char *origin)
{
    return origin_matches(rule->origin, origin) || text_equal(rule->bucket_origin, origin);
}

void rule_describe(const struct rule *rule, struct buf *out)
{
    rule->type->describe_rule(rule, out);
    buf_printf(out, " on %s", rule->origin);
    if (rule->approval != APPROVAL_NONE)
        buf_add_text(out, rule->approval == APPROVAL_USE ? ", with approval for each request"
                                                         : ", with approval once");
}

const char *rule_list_name(const struct rule *rule)
{
    return rule->deny ? "deny" : "allow";
}
