#include "broker/policy/core/direct.h"

#include "broker/policy/core/rule_type.h"

/* Whether one request could match both, which are of one type. */
static bool rules_may_meet(const struct rule *one, const struct rule *other)
{
    if (!rules_share_op(one, other))
        return false;
    if (one->type->subjects_meet)
        return one->type->subjects_meet(one, other);
    return !one->subject || patterns_may_meet(one->subject, other->subject);
}

/* A credential reaches further than its rule, except where the upstream narrows it to that. */
static bool may_reach(const struct scope *direct, const struct rule *own, const struct rule *deny)
{
    return own->type != deny->type || !own->type->may_reach ||
           own->type->may_reach(direct, own, deny);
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
            bool binds = rule->deny ? !scope_waives(direct, "deny")
                                    : rule->approval > given && !scope_waives(direct, "approval");

            if (binds && gets_round(direct, rule))
                return refuse(direct, scopes[s], rule, err);
        }
    }
    return true;
}
