#include "broker/policy/core/demand.h"

#include "broker/policy/core/rule.h"

/* Like a deny, a stricter approval must not be escaped by another spelling. Only a followed URL
 * gets here with a flaw, and nobody can tell what that names. */
static bool rule_applies(const struct rule *rule, const struct checked_action *action)
{
    if (rule->type != action->type || !rule_names_origin(rule, action->stated.origin))
        return false;
    for (size_t i = 0; i < action->part_count; i++)
        if (action->flaw || rule_allows(rule, action, &action->parts[i]) ||
            rule_might_match(rule, action, &action->parts[i], true))
            return true;
    return false;
}

static enum approval_level strictest(const struct scope *scope, const struct checked_action *action)
{
    enum approval_level level = APPROVAL_NONE;

    for (size_t i = 0; i < scope->allow_count; i++)
        if (scope->rules[i].approval > level && rule_applies(&scope->rules[i], action))
            level = scope->rules[i].approval;
    return level;
}

/* A preamble names no part, so every rule that could allow the write matches it. */
static enum approval_level mildest(const struct scope *scope, const struct checked_action *action)
{
    const struct rule *found = NULL;

    for (size_t i = 0; i < scope->allow_count; i++)
        if ((!found || scope->rules[i].approval < found->approval) &&
            rule_applies(&scope->rules[i], action))
            found = &scope->rules[i];
    return found ? found->approval : APPROVAL_NONE;
}

static enum approval_level level_of(const struct scope *scope, bool carries,
                                    const struct checked_action *action)
{
    if (!action->preamble)
        return strictest(scope, action);
    if (action->preamble_writes)
        return mildest(scope, action);
    /* It writes nothing, so the rest waits for the request that shows the approver the parts. */
    return carries && mildest(scope, action) == APPROVAL_GRANT ? APPROVAL_GRANT : APPROVAL_NONE;
}

struct demand policy_demand(const struct scope *const *scopes, size_t count, size_t carrier,
                            const struct checked_action *action)
{
    struct demand demand = {0};

    for (size_t i = 0; i < count; i++) {
        enum approval_level level = level_of(scopes[i], i == carrier, action);

        if (level > demand.level)
            demand = (struct demand){.level = level};
        if (level == demand.level && level != APPROVAL_NONE)
            demand.scopes |= UINT64_C(1) << i;
    }
    return demand;
}
