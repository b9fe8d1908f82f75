/* Judging a proxied request, and recording its use and its result. */
#include "broker/keeper/link.h"

#include "broker/keeper/approval.h"
#include "broker/keeper/credential.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { USES_MAX = 8192, RESULT_ERROR_MAX = 512, STATUS_MAX = 999 };

/* A request that was allowed, and has no result yet. */
struct use {
    struct list node;
    struct link *link;
    struct grant *grant;
    int64_t seq, lease, started;
    struct hold hold;
};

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
    return err_set(err, ERR_OUT_OF_SCOPE,
                   "`chit-shim grants` says what is allowed; ask the task's owner for more",
                   "no grant of this task names %s", buf_text(&origin));
}

/* A suspended grant still denies, but gives way to a later one that allows. */
static struct verdict decide(const struct task *task, const struct grant *only,
                             const struct action *action)
{
    struct verdict first = policy_decide(task->scopes, task->grant_count,
                                         only ? grant_index(only) : ANY_SCOPE, action);

    if (only || !first.allowed || !grant_is_suspended(task->grants[first.scope]))
        return first;
    for (size_t i = first.scope + 1; i < task->grant_count; i++) {
        if (grant_is_suspended(task->grants[i]))
            continue;
        struct verdict next = policy_decide(task->scopes, task->grant_count, (ptrdiff_t)i, action);
        if (next.allowed)
            return next;
    }
    return first;
}

/* The task at the top has the last word, so that leaving a grant out of a subtask drops neither its
 * deny rules nor its approvals. */
static struct verdict decide_at_root(struct grant *grant, bool followed,
                                     const struct action *action)
{
    const struct grant *root = grant_root(grant);
    const struct task *task = root->task;

    return followed ? policy_decide_followed(task->scopes, task->grant_count,
                                             (size_t)grant_index(root), action)
                    : policy_decide(task->scopes, task->grant_count, grant_index(root), action);
}

static bool judge(struct ask *ask, struct lease *carried, struct verdict *verdict, struct err *err)
{
    const struct task *task = ask->task;
    const char *followed = json_get_string(ask->message, "followed");

    if (followed) {
        if (!(ask->grant = grant_by_id(task, followed)))
            return err_set(err, ERR_OUT_OF_SCOPE, "request the first URL again",
                           "the URL was named under no grant of this task");
    } else {
        *verdict = decide(task, carried ? carried->grant : NULL, ask->action);
        if (verdict->allowed || (verdict->rule[0] && !carried))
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

static bool has_origin(const json_t *secret, const char *origin)
{
    const json_t *origins = json_object_get(secret, "origins");

    for (size_t i = 0; i < json_array_size(origins); i++)
        if (origin_matches(json_string_value(json_array_get(origins, i)), origin))
            return true;
    return false;
}

/* The policy has seen to this when the grant was made. It is checked here too, because this is the
 * last point before the credential leaves the keeper. */
static bool check_destination(const struct ask *ask, struct err *err)
{
    const json_t *secret = grant_secret(ask->grant);
    const char *origin = action_origin(ask->action);
    AUTO(buf) service = {0};

    if (!ask->grant->terms->secret || has_origin(secret, origin))
        return true;
    add_service_origin(ask, &service);
    return (service.len && has_origin(secret, service.data)) ||
           err_set(err, ERR_OUT_OF_SCOPE, "add the secret again with that --origin",
                   "the secret '%s' may not be sent to %s", ask->grant->terms->secret, origin);
}

static json_t *use_record(const struct ask *ask, const struct verdict *verdict)
{
    json_t *approved =
        verdict->approval == APPROVAL_GRANT ? grant_root(ask->grant)->approved : ask->approved;
    json_t *record = json_join(lease_record(ask->grant, ask->lease, "use", NULL),
                               json_pack("{s:s, s:o, s:s}", "origin", action_origin(ask->action),
                                         "action", action_record(ask->action), "rule", ask->rule));

    return approved ? json_join(record, json_incref(approved)) : record;
}

/* The ms for which the gateway may repeat a request that the upstream refuses for its too new
 * credential. That never goes past the end of the lease. */
static int64_t fresh_for(const struct lease *lease)
{
    struct err ignored;
    const struct provider *provider = secret_provider(grant_secret(lease->grant), &ignored);

    if (!provider || !lease->credential)
        return 0;
    return MAX(0, MIN(lease->credential->made_at + provider->mint_lag, lease->deadline) -
                      clock_boot());
}

/* Takes `credential`. */
static bool allow(struct ask *ask, struct lease *lease, const struct verdict *verdict,
                  json_t *credential, struct err *err)
{
    struct keeper *keeper = ask->task->keeper;
    json_auto_t *owned = credential;
    json_t *follow = json_object_get(ask->grant->terms->bound, "follow");
    AUTO_FREE struct use *use = calloc(1, sizeof *use);

    if (!use)
        return err_no_memory(err);
    if (!journal_write(keeper, use_record(ask, verdict), err))
        return false;
    *use = (struct use){.link = ask->link,
                        .grant = ask->grant,
                        .seq = audit_last_seq(keeper->store),
                        .lease = lease->number,
                        .started = clock_boot()};
    list_append(&ask->link->uses, &use->node);
    ask->link->use_count++;
    /* A followed URL gets no credential, and its lease's may not even be minted yet. */
    credential_hold(owned ? lease->credential : NULL, &use->hold);
    grant_count_use(ask->grant, 1);
    ask->use = MOVE(use);
    return ask_answer_recorded(
        ask, json_pack("{s:I, s:s, s:s, s:O*, s:o, s:b, s:I}", "use", ask->use->seq, "lease",
                       lease_id(lease->number).text, "grant", ask->grant->id, "credential", owned,
                       "follow", follow ? json_incref(follow) : json_array(), "guard_address",
                       verdict->guard_address, "fresh_ms", owned ? fresh_for(lease) : 0));
}

bool use_request(struct ask *ask, struct err *err)
{
    struct verdict verdict = {0};
    struct lease *lease = NULL;
    struct list *waiters = NULL;
    json_t *credential = NULL;

    if (!ask->action && !action_parse(json_object_get(ask->message, "action"), &ask->action, err))
        return false;
    if (ask->link->use_count >= USES_MAX)
        return err_set(err, ERR_LIMIT, "let some finish", "too many requests are under way");
    if (!carried_lease(ask, &lease, err) || !judge(ask, lease, &verdict, err))
        return false;
    if (approval_is_needed(ask, verdict.approval))
        return approval_await(ask, verdict.approval, err);
    if (!lease && !automatic_lease(ask, &lease, err))
        return false;
    if (!json_object_get(ask->message, "followed") &&
        (!check_destination(ask, err) || !credential_obtain(lease, &credential, &waiters, err)))
        return false;
    return waiters ? ask_wait(ask, waiters) : allow(ask, lease, &verdict, credential, err);
}

static void use_free(struct use *use)
{
    credential_release(&use->hold);
    list_remove(&use->node);
    use->link->use_count--;
    free(use);
}

void use_undo(struct use *use)
{
    grant_count_use(use->grant, -1);
    use_free(use);
}

static void conclude(struct use *use, const json_t *message, const char *error)
{
    int64_t sends = json_get_integer(message, "sends");
    json_t *fields = json_pack(
        "{s:I, s:I, s:I, s:I, s:I, s:s*, s:o*}", "use", use->seq, "status",
        json_get_integer(message, "status"), "bytes_up", json_get_integer(message, "bytes_up"),
        "bytes_down", json_get_integer(message, "bytes_down"), "duration_ms",
        message ? json_get_integer(message, "duration_ms") : clock_boot() - use->started, "error",
        error, "sends", sends > 1 ? json_integer(sends) : NULL);

    journal_keep(use->grant->task->keeper,
                 json_join(lease_record(use->grant, use->lease, "result", NULL), fields));
    use_free(use);
}

static bool is_plausible(const json_t *result)
{
    static const char *const counts[] = {"status", "bytes_up", "bytes_down", "duration_ms"};

    for (size_t i = 0; i < COUNT(counts); i++)
        if (json_get_integer(result, counts[i]) < 0)
            return false;
    return json_get_integer(result, "status") <= STATUS_MAX;
}

bool use_result(struct link *link, const json_t *message, struct err *err)
{
    int64_t seq = json_get_integer(message, "use");
    const char *error = json_get_string(message, "error");

    if (json_string_length(json_object_get(message, "error")) > RESULT_ERROR_MAX)
        error = "the transfer failed";
    LIST_EACH (use, &link->uses, use, node) {
        if (use->seq != seq)
            continue;
        /* It cannot know the result of what it has not been allowed yet. */
        if (seq > link->task->keeper->journal.durable_seq || !is_plausible(message))
            break;
        conclude(use, message, error);
        return true;
    }
    return err_set(err, ERR_MALFORMED, "report this fault", "a result that fits no open use");
}

void uses_close(struct link *link, const char *reason)
{
    LIST_EACH (use, &link->uses, use, node)
        conclude(use, NULL, reason);
}
