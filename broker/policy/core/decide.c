/* Decisions. A request has parts (refs, fields or objects); one scope must allow every part, each
 * by any of its rules, and no scope may deny any. Matching allocates nothing, so it cannot fail. */
#include "broker/policy/core/demand.h"
#include "broker/policy/core/model.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* A refusal leaves room for the rule after the request. */
enum { REQUEST_WORDS_MAX = 200 };

#define GRANTS_HINT "`chit-shim grants` lists what is allowed"

struct question {
    const struct scope *const *scopes;
    size_t count;
    const struct action *action;
};

/* A rule that bears on a part. */
struct finding {
    size_t scope;
    const struct rule *rule;
    const struct part *part;
};

static bool rule_bears_on(const struct rule *rule, const struct action *action)
{
    return rule->type == action->type && rule_names_origin(rule, action->origin);
}

bool rule_allows(const struct rule *rule, const struct action *action, const struct part *part)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every rule has a type */
    return rule_bears_on(rule, action) && rule->type->allows(rule, action, part);
}

const struct rule *scope_first_allowing(const struct scope *scope, const struct action *action,
                                        const struct part *part)
{
    for (size_t i = 0; i < scope->allow_count; i++)
        if (rule_allows(&scope->rules[i], action, part))
            return &scope->rules[i];
    return NULL;
}

/* The index of the first part that the scope does not allow, or the number of parts. */
static size_t allowed_parts(const struct scope *scope, const struct action *action)
{
    size_t count = 0;

    while (count < action->part_count && scope_first_allowing(scope, action, &action->parts[count]))
        count++;
    return count;
}

/* The first scope that allows it all, or the number of scopes. */
static size_t find_carrier(const struct question *q, ptrdiff_t only)
{
    for (size_t i = 0; i < q->count; i++)
        if ((only == ANY_SCOPE || (size_t)only == i) &&
            allowed_parts(q->scopes[i], q->action) == q->action->part_count)
            return i;
    return q->count;
}

static const struct part *denied_part(const struct rule *rule, const struct action *action,
                                      bool carries)
{
    if (!rule_names_origin(rule, action->origin))
        return NULL;
    /* Only a followed URL gets here with a flaw; nobody can tell what it names. */
    if (action->flaw)
        return action->parts;
    for (size_t i = 0; i < action->part_count; i++)
        if (rule->type->denies(rule, action, &action->parts[i], carries))
            return &action->parts[i];
    return NULL;
}

static struct finding find_denial(const struct question *q, size_t carrier)
{
    for (size_t s = 0; s < q->count; s++) {
        const struct scope *scope = q->scopes[s];

        for (size_t i = scope->allow_count; i < scope->rule_count; i++) {
            const struct part *part = denied_part(&scope->rules[i], q->action, s == carrier);
            if (part)
                return (struct finding){s, &scope->rules[i], part};
        }
    }
    return (struct finding){0};
}

const struct rule_type *policy_find_claim(const struct scope *const *scopes, size_t count,
                                          const struct action *action)
{
    if (action->type != &http_rules)
        return NULL;
    if (path_is_git(action))
        return &git_rules;
    for (size_t s = 0; s < count; s++) {
        for (size_t i = 0; i < scopes[s]->rule_count; i++) {
            const struct rule *rule = &scopes[s]->rules[i];

            if (rule->type->claims && rule_names_origin(rule, action->origin) &&
                rule->type->claims(rule, action))
                return rule->type;
        }
    }
    return NULL;
}

static bool names_host_exactly(const struct scope *scope, const char *origin)
{
    for (size_t i = 0; i < scope->allow_count; i++)
        if (text_equal(scope->rules[i].origin, origin) ||
            text_equal(scope->rules[i].bucket_origin, origin))
            return true;
    return false;
}

static void name_rule(struct decision *verdict, struct finding finding)
{
    verdict->scope = finding.scope;
    if (finding.rule)
        (void)snprintf(verdict->rule, sizeof verdict->rule, "%s[%zu]", rule_list_name(finding.rule),
                       finding.rule->index);
}

static size_t nearness(const struct rule *rule, const struct action *action,
                       const struct part *part)
{
    const size_t step = (size_t)8 * PATTERN_MAX;
    size_t same_origin = rule_names_origin(rule, action->origin);

    if (rule->type != action->type)
        return 2 * same_origin * step;
    return (2 * same_origin + 1) * step + rule->type->nearness(rule, action, part);
}

static struct finding find_nearest(const struct question *q, ptrdiff_t only)
{
    struct finding nearest = {.scope = only == ANY_SCOPE ? 0 : (size_t)only,
                              .part = q->action->parts};
    size_t best = 0;

    for (size_t s = 0; s < q->count; s++) {
        if (only != ANY_SCOPE && (size_t)only != s)
            continue;
        const struct scope *scope = q->scopes[s];
        const struct part *part = &q->action->parts[allowed_parts(scope, q->action)];

        for (size_t i = 0; i < scope->allow_count; i++) {
            size_t score = nearness(&scope->rules[i], q->action, part);
            if (score > best) {
                best = score;
                nearest = (struct finding){s, &scope->rules[i], part};
            }
        }
    }
    return nearest;
}

static void describe_part(const struct action *action, const struct part *part, bool with_origin,
                          struct buf *out)
{
    action->type->describe_parts(action, part, 1, out);
    if (out->len > REQUEST_WORDS_MAX) {
        buf_truncate(out, REQUEST_WORDS_MAX);
        buf_add_text(out, "...");
    }
    if (with_origin)
        buf_printf(out, " on %s", action->origin);
}

static struct decision refuse_by_deny(const struct question *q, struct finding denial)
{
    struct decision verdict = {0};
    AUTO(buf) request = {0};
    AUTO(buf) words = {0};

    name_rule(&verdict, denial);
    describe_part(q->action, denial.part, false, &request);
    denial.rule->type->describe_rule(denial.rule, &words);
    err_set(&verdict.refusal, ERR_OUT_OF_SCOPE,
            "no grant overrides a deny rule, so do without it; " GRANTS_HINT,
            "%s is refused by %s of %s: %s", buf_text(&request), verdict.rule,
            q->scopes[denial.scope]->terms.template, buf_text(&words));
    return verdict;
}

static const char *next_step(const struct action *action, struct finding near)
{
    const struct rule_type *type = action->type;

    return (type->step_for ? type->step_for(action, near.part) : NULL)
               ?: near.rule->type->next_step;
}

static struct decision refuse_by_nearest(const struct question *q, ptrdiff_t only)
{
    struct finding near = find_nearest(q, only);
    bool elsewhere = !near.rule || !rule_names_origin(near.rule, q->action->origin);
    struct decision verdict = {0};
    AUTO(buf) message = {0};

    name_rule(&verdict, near);
    describe_part(q->action, near.part, elsewhere, &message);
    buf_add_text(&message, " is not allowed");
    if (near.rule) {
        buf_printf(&message, "; nearest is %s of %s: ", verdict.rule,
                   q->scopes[near.scope]->terms.template);
        near.rule->type->describe_rule(near.rule, &message);
        if (elsewhere)
            buf_printf(&message, " on %s", near.rule->origin);
    }
    err_set(&verdict.refusal, ERR_OUT_OF_SCOPE, "ask for a grant that covers it; " GRANTS_HINT,
            "%s", message.failed ? "the request is not allowed" : message.data);

    size_t other = only == ANY_SCOPE ? q->count : find_carrier(q, ANY_SCOPE);
    if (other < q->count)
        err_hint(&verdict.refusal, "the grant %s allows it: send its token, or none",
                 q->scopes[other]->terms.text);
    else if (!elsewhere)
        err_hint(&verdict.refusal, "%s, or ask for a wider grant; " GRANTS_HINT,
                 next_step(q->action, near));
    return verdict;
}

PRINTF(4, 5)
static struct decision refuse_form(const struct question *q, ptrdiff_t only, const char *hint,
                                   const char *fmt, ...)
{
    struct decision verdict = {.scope = only == ANY_SCOPE ? 0 : (size_t)only};
    char why[128];
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(why, sizeof why, fmt, args);
    va_end(args);
    err_set(&verdict.refusal, ERR_OUT_OF_SCOPE, hint, "%s %.*s is not allowed: %s",
            q->action->method, REQUEST_WORDS_MAX, q->action->raw_path, why);
    return verdict;
}

struct decision policy_decide(const struct scope *const *scopes, size_t count, ptrdiff_t only,
                              const struct action *action)
{
    const struct question q = {scopes, count, action};

    if (action->flaw)
        return refuse_form(&q, only, "send the request in its plain form", "it %s", action->flaw);
    size_t carrier = find_carrier(&q, only);
    struct finding denial = find_denial(&q, carrier);
    if (denial.rule)
        return refuse_by_deny(&q, denial);
    const struct rule_type *claim = policy_find_claim(scopes, count, action);
    if (claim)
        return refuse_form(&q, only, "use that protocol's usual client and form; " GRANTS_HINT,
                           "only %s rules open this path", claim->name);
    if (carrier == count)
        return refuse_by_nearest(&q, only);

    const struct scope *scope = scopes[carrier];
    struct decision verdict = {
        .allowed = true,
        .approval = policy_demand(scopes, count, carrier, action).level,
        .guard_address = !names_host_exactly(scope, action->origin),
    };
    name_rule(&verdict,
              (struct finding){carrier, scope_first_allowing(scope, action, action->parts)});
    return verdict;
}

struct decision policy_decide_followed(const struct scope *const *scopes, size_t count, size_t from,
                                       const struct action *action)
{
    const struct question q = {scopes, count, action};
    struct finding denial = find_denial(&q, count);

    if (denial.rule)
        return refuse_by_deny(&q, denial);
    if (from >= count || !scope_follows(scopes[from], action->origin))
        return refuse_form(&q, from < count ? (ptrdiff_t)from : ANY_SCOPE,
                           "ask for the host to be added to the template's \"follow\"",
                           "the grant does not follow to %.80s", action->origin);
    return (struct decision){
        .allowed = true,
        .scope = from,
        .rule = "follow",
        .approval = policy_demand(scopes, count, from, action).level,
        .guard_address = !names_host_exactly(scopes[from], action->origin),
    };
}
