/* Whether a credential that is handed out could get round another grant's rules. The upstream
 * enforces only the grant's own, and chit sees none of its uses. */
#include "broker/policy/core/demand.h"
#include "broker/policy/core/model.h"

#include <string.h>
#include <sys/param.h>

static bool lists(const struct scope *scope, const char *word)
{
    return json_has_string(json_object_get(scope->terms.bound, "unenforced"), word);
}

/* False only if they differ before either has a wildcard. */
static bool starts_agree(const char *one, const char *other)
{
    size_t len = MIN(strcspn(one, "*"), strcspn(other, "*"));

    /* A final wildcard may take the slash before it along. */
    return strncasecmp(one, other, len - (len && one[len - 1] == '/')) == 0;
}

static bool patterns_may_meet(const char *one, const char *other)
{
    return strchr(one, '*') || strchr(other, '*') ? starts_agree(one, other)
                                                  : strcasecmp(one, other) == 0;
}

static bool ops_meet(const json_t *one, const json_t *other)
{
    for (size_t i = 0; i < json_array_size(one); i++)
        if (json_has_string(other, string_at(one, i)))
            return true;
    return json_equal(one, other) || json_has_string(one, "*") || json_has_string(other, "*");
}

/* Whether one request could match both, which are of one type. */
static bool rules_may_meet(const struct rule *one, const struct rule *other)
{
    if (!ops_meet(one->ops, other->ops))
        return false;
    if (one->type != &s3_rules)
        return !one->subject || patterns_may_meet(one->subject, other->subject);
    const char *a = json_get_string(one->normal, "prefix");
    const char *b = json_get_string(other->normal, "prefix");
    return text_equal(one->subject, other->subject) && (text_starts(a, b) || text_starts(b, a));
}

/* A credential reaches further than its rule, except where the upstream narrows it to that. */
static bool may_reach(const struct scope *direct, const struct rule *own, const struct rule *deny)
{
    if (own->type != deny->type)
        return true;
    if (own->type == &s3_rules)
        return rules_may_meet(own, deny);
    if (own->type != &git_rules)
        return true;
    /* One that may push may also fetch. */
    bool may_do = json_object_get(own->normal, "refs") || json_equal(own->ops, deny->ops);
    return may_do && (lists(direct, "repo") || patterns_may_meet(own->subject, deny->subject));
}

static bool gets_round(const struct scope *direct, const struct rule *rule)
{
    for (size_t i = direct->allow_count; i < direct->rule_count; i++)
        if (rule->deny && json_equal(direct->rules[i].normal, rule->normal))
            return false;
    for (size_t i = 0; i < direct->allow_count; i++) {
        const struct rule *own = &direct->rules[i];

        if (!rule_names_origin(own, rule->origin) && !rule_names_origin(rule, own->origin))
            continue;
        if (rule->deny ? may_reach(direct, own, rule)
                       : own->type == rule->type && rules_may_meet(own, rule))
            return true;
    }
    return false;
}

static bool refuse(const struct scope *direct, const struct scope *other, const struct rule *rule,
                   struct err *err)
{
    AUTO(buf) words = {0};

    rule_describe(rule, &words);
    err_set(err, ERR_OUT_OF_SCOPE, "",
            "a direct credential of %s would get round %s[%zu] of %s: %s", direct->terms.template,
            rule_list_name(rule), rule->index, other->terms.template, buf_text(&words));
    if (rule->approval == APPROVAL_GRANT && !rule->deny)
        return err_hint(err, "have %s approved first, by using it", other->terms.text);
    return err_hint(err,
                    "an admin can give %s proxy delivery, %sor list \"%s\" in its \"unenforced\"",
                    direct->terms.template, rule->deny ? "copy that rule into it, " : "",
                    rule->deny ? "deny" : "approval");
}

bool policy_check_direct(const struct scope *const *scopes, size_t count, uint64_t approved,
                         const struct scope *direct, struct err *err)
{
    for (size_t s = 0; s < count; s++) {
        enum approval_level given = approved >> s & 1 ? APPROVAL_GRANT : APPROVAL_NONE;

        for (size_t i = 0; scopes[s] != direct && i < scopes[s]->rule_count; i++) {
            const struct rule *rule = &scopes[s]->rules[i];
            bool binds = rule->deny ? !lists(direct, "deny")
                                    : rule->approval > given && !lists(direct, "approval");

            if (binds && gets_round(direct, rule))
                return refuse(direct, scopes[s], rule, err);
        }
    }
    return true;
}
