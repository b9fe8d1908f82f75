#include "broker/keeper/channel/use.h"

#include "broker/keeper/channel/ask_approval.h"
#include "broker/keeper/channel/result.h"
#include "broker/keeper/model/mint.h"
#include "broker/keeper/model/request_body.h"
#include "broker/policy/core/demand.h"
#include "broker/policy/core/model.h"
#include "broker/record/lease_id.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { USES_MAX = 8192 };

bool use_connect(struct ask *ask, struct err *err)
{
    const struct task *task = ask->task;
    const char *text = json_get_string(ask->message, "origin");
    AUTO(buf) origin = {0};

    if (!origin_normalise(text ? text : "", false, &origin, err))
        return false;
    for (size_t i = 0; i < task->grant_count; i++)
        if (scope_names_origin(task->scopes[i], buf_text(&origin)) ||
            scope_follows(task->scopes[i], buf_text(&origin)))
            return ask_answer(ask, json_object());
    json_object_set_new(ask->message, "method", json_string("CONNECT"));
    const char *hint =
        json_array_size(task->facts.askable)
            ? "`chit-shim grants` says what is allowed, and what `chit-shim token` can ask for"
            : "`chit-shim grants` says what is allowed; ask the task's owner for more";
    return err_set(err, ERR_OUT_OF_SCOPE, hint, "no grant of this task names %s",
                   buf_text(&origin));
}

/* A suspended grant still denies, but gives way to a later one that allows. */
static struct decision decide(const struct task *task, const struct grant *only,
                              const struct action *action)
{
    struct decision first = policy_decide(task->scopes, task->grant_count,
                                          only ? grant_index(only) : ANY_SCOPE, action);

    if (only || !first.allowed || !grant_is_suspended(task->grants[first.scope]))
        return first;
    for (size_t i = first.scope + 1; i < task->grant_count; i++) {
        if (grant_is_suspended(task->grants[i]))
            continue;
        struct decision next = policy_decide(task->scopes, task->grant_count, (ptrdiff_t)i, action);
        if (next.allowed)
            return next;
    }
    return first;
}

/* The task at the top has the last word, so that leaving a grant out of a subtask drops neither its
 * deny rules nor its approvals. */
static struct decision decide_at_root(struct grant *grant, bool followed,
                                      const struct action *action)
{
    const struct grant *root = grant_root(grant);
    const struct task *task = root->task;

    return followed ? policy_decide_followed(task->scopes, task->grant_count,
                                             (size_t)grant_index(root), action)
                    : policy_decide(task->scopes, task->grant_count, grant_index(root), action);
}

static bool judge(struct ask *ask, const struct grant *only, struct decision *verdict,
                  struct err *err)
{
    const struct task *task = ask->task;
    const char *followed = json_get_string(ask->message, "followed");

    if (followed) {
        if (!(ask->grant = grant_by_id(task, followed)))
            return err_set(err, ERR_OUT_OF_SCOPE, "request the first URL again",
                           "the URL was named under no grant of this task");
    } else {
        *verdict = decide(task, only, ask->action);
        if (verdict->allowed || (verdict->rule[0] && !only))
            ask->grant = task->grants[verdict->scope];
    }
    if (followed || (verdict->allowed && task->parent))
        *verdict = decide_at_root(ask->grant, followed != NULL, ask->action);
    (void)snprintf(ask->rule, sizeof ask->rule, "%s",
                   followed && verdict->allowed ? "follow" : verdict->rule);
    if (verdict->allowed)
        return grant_check_usable(ask->grant, err);
    *err = verdict->refusal;
    return false;
}

static bool carried_lease(struct ask *ask, struct lease **out, struct err *err)
{
    const char *token = NULL;

    if (!request_text(ask->message, "token", SIZE_MAX, &token, err))
        return false;
    if (!token || json_object_get(ask->message, "followed"))
        return true;
    if (!lease_by_token(ask->task, token, out, err))
        return false;
    ask->grant = (*out)->grant;
    ask->lease = (*out)->number;
    return true;
}

/* A WebSocket whose lease has ended goes on under the grant whose credential opened it. */
static bool continued_grant(struct ask *ask, struct err *err)
{
    const struct use *use = use_find(ask->link, json_get_integer(ask->message, "continues"));

    if (!use || !use->websocket) {
        ask->unrecorded = true;
        return err_set(err, ERR_NOT_FOUND, "connect again", "the WebSocket has ended");
    }
    ask->grant = use->grant;
    if (use->renewable)
        return true;
    ask->lease = use->lease;
    return err_set(err, ERR_TOKEN_EXPIRED, "connect again with a new token, or with none",
                   "the WebSocket's lease %s has expired", lease_id_format(use->lease).text);
}

/* Each grant whose rule wants a `grant` approval needs its own yes, whichever one carries the
 * request. Returns one that has none yet, or else the one whose yes the record names. */
static struct grant *grant_to_approve(const struct ask *ask)
{
    struct grant *carrier = grant_root(ask->grant), *found = NULL;
    const struct task *root = carrier->task;
    struct demand demand =
        policy_demand(root->scopes, root->grant_count, (size_t)grant_index(carrier), ask->action);

    for (size_t i = 0; i < root->grant_count; i++) {
        struct grant *grant = root->grants[i];

        if ((demand.scopes >> i & 1) &&
            (!found || (found->consent.approval && !grant->consent.approval)))
            found = grant;
    }
    return found == carrier ? ask->grant : found;
}

static bool automatic_lease(struct ask *ask, struct lease **out, struct err *err)
{
    AUTO(buf) token = {0};

    /* Having waited for a mint on one lease, it must not start over with the next. */
    struct lease *lease = lease_by_number(ask->task->keeper, ask->lease);
    if (!lease || lease->grant != ask->grant)
        lease = lease_is_live(ask->grant->current) ? ask->grant->current : NULL;
    if (!lease &&
        !lease_issue(ask->grant, &(struct lease_order){.automatic = true}, &lease, &token, err))
        return false;
    ask->lease = lease->number;
    *out = lease;
    return true;
}

/* S3's virtual-host style puts the bucket in front of the host. Adds the origin without it. */
static void add_service_origin(const struct ask *ask, struct buf *out)
{
    const json_t *action = json_object_get(ask->message, "action");
    const char *bucket =
        json_get_string(json_array_get(json_object_get(action, "objects"), 0), "bucket");
    struct reader host = reader_of_text(action_origin(ask->action)), scheme;

    if (text_equal(json_get_string(action, "type"), "s3") && bucket &&
        reader_until(&host, "://", &scheme) && reader_skip(&host, bucket) &&
        reader_skip(&host, "."))
        buf_printf(out, "%.*s://%.*s", (int)scheme.left, scheme.at, (int)host.left, host.at);
}

static bool has_origin(const struct secret *secret, const char *origin)
{
    for (size_t i = 0; secret && i < secret->origins.count; i++)
        if (origin_matches(secret->origins.at[i], origin))
            return true;
    return false;
}

/* The policy has seen to this when the grant was made. It is checked here too, because this is the
 * last point before the credential leaves the keeper. */
static bool check_destination(const struct ask *ask, struct err *err)
{
    const struct secret *secret = grant_secret(ask->grant);
    const char *origin = action_origin(ask->action);
    AUTO(buf) service = {0};

    if (!ask->grant->terms->secret || has_origin(secret, origin))
        return true;
    add_service_origin(ask, &service);
    return (service.len && has_origin(secret, service.data)) ||
           err_set(err, ERR_OUT_OF_SCOPE, "add the secret again with that --origin",
                   "the secret '%s' may not be sent to %s", ask->grant->terms->secret, origin);
}

static bool record_use(const struct ask *ask, const struct consent *consent, struct err *err)
{
    int64_t continues = json_get_integer(ask->message, "continues");
    struct record_draft record = grant_record(ask->grant, ask->lease, EVENT_USE, NULL);
    json_auto_t *action = action_record(ask->action);

    json_put_string(&record.out, "origin", action_origin(ask->action));
    json_put_value(&record.out, "action", action);
    json_put_string(&record.out, "rule", ask->rule);
    if (continues)
        json_put_integer(&record.out, "continues", continues);
    consent_put(&record.out, consent);
    return journal_write(&record, err);
}

/* The ms for which the gateway may repeat a request that the upstream refuses for its too new
 * credential. That never goes past the end of the lease. */
static int64_t fresh_for(const struct lease *lease)
{
    const struct secret *secret = grant_secret(lease->grant);

    if (!secret || !secret->provider || !lease->credential)
        return 0;
    return MAX(0, MIN(lease->credential->made_at + secret->provider->mint_lag, lease->deadline) -
                      clock_boot());
}

/* Takes `credential`. */
static bool allow(struct ask *ask, struct lease *lease, const struct decision *verdict,
                  json_t *credential, struct err *err)
{
    json_auto_t *owned = credential;
    json_t *follow = json_object_get(ask->grant->terms->bound, "follow");
    const struct consent *consent = verdict->approval == APPROVAL_GRANT
                                        ? &grant_root(grant_to_approve(ask))->consent
                                        : &ask->consent;

    if (!record_use(ask, consent, err))
        return false;
    struct use *use = NEW(use);
    use_open(use, ask, lease);
    /* A followed URL gets no credential, and its lease's may not even be minted yet. */
    revocation_hold(owned ? lease->credential : NULL, &use->hold);
    ask->use = MOVE(use);
    return ask_answer_recorded(
        ask,
        json_pack("{s:I, s:s, s:s, s:O*, s:o, s:b, s:I, s:o*}", "use", ask->use->seq, "lease",
                  lease_id_format(lease->number).text, "grant", ask->grant->id, "credential", owned,
                  "follow", follow ? json_incref(follow) : json_array(), "guard_address",
                  verdict->guard_address, "fresh_ms", owned ? fresh_for(lease) : 0, "lease_ms",
                  ask->use->websocket ? json_integer(lease->deadline - clock_boot()) : NULL));
}

bool use_request(struct ask *ask, struct err *err)
{
    struct decision verdict = {0};
    struct lease *lease = NULL;
    struct list *waiters = NULL;
    struct credential credential = {0};

    if (!ask->action && !action_parse(json_object_get(ask->message, "action"), &ask->action, err))
        return false;
    if (ask->link->use_count >= USES_MAX)
        return err_set(err, ERR_LIMIT, "let some finish", "too many requests are under way");
    bool continues = json_object_get(ask->message, "continues") != NULL;
    if (!(continues ? continued_grant(ask, err) : carried_lease(ask, &lease, err)) ||
        !judge(ask, continues || lease ? ask->grant : NULL, &verdict, err))
        return false;
    struct grant *asked = verdict.approval == APPROVAL_GRANT ? grant_to_approve(ask) : ask->grant;
    if (ask_needs_approval(ask, asked, verdict.approval))
        return ask_await_approval(ask, asked, verdict.approval, err);
    if (!lease && !automatic_lease(ask, &lease, err))
        return false;
    if (!continues && !json_object_get(ask->message, "followed") &&
        (!check_destination(ask, err) || !mint_obtain(lease, &credential, &waiters, err)))
        return false;
    return waiters ? ask_wait(ask, waiters)
                   : allow(ask, lease, &verdict, credential_write(&credential), err);
}
