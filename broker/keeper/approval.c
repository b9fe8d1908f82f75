#include "broker/keeper/approval.h"

#include <stdlib.h>

enum { ANSWER_KEPT_MS = MINUTE_MS };

static const char *kind_of(const struct approval *approval)
{
    return approval->level == APPROVAL_USE ? "use" : "grant";
}

static json_t *record_of(const struct approval *approval, const char *event, const struct actor *by,
                         const char *reason)
{
    return json_join(grant_record(approval->grant, event, by),
                     json_pack("{s:s, s:s*}", "approval", approval->id, "reason", reason));
}

json_t *approval_view(const struct approval *approval)
{
    const struct task *task = approval->task;
    const struct grant *grant = approval->grant;
    json_auto_t *rules = scope_describe(grant->scope);
    json_t *view = json_pack(
        "{s:s, s:s, s:s?, s:s, s:s, s:s, s:s, s:s, s:O, s:n, s:o, s:o}", "id", approval->id, "task",
        task->id, "task_name", json_get_string(task->facts, "name"), "user", task->creator.user,
        "grant", grant->id, "template", grant->terms->template, "scope", grant->terms->text, "kind",
        kind_of(approval), "allow", json_object_get(rules, "allow"), "reason", "created_at",
        json_time(approval->created_at), "expires_at", json_time(approval->expires_at));

    view = json_join(view, json_deep_copy(approval->details));
    if (approval->query &&
        json_object_set(json_object_get(view, "action"), "query", approval->query) < 0)
        json_decref(MOVE(view));
    return view;
}

static void approval_free(struct approval *approval)
{
    list_remove(&approval->node);
    list_remove(&approval->of_task);
    timer_stop(&approval->timer);
    grant_drop(&approval->proposed);
    json_decref(approval->details);
    json_decref(approval->query);
    json_decref(approval->approved);
    free(approval);
}

static void answer_forgotten(struct timer *timer)
{
    approval_free(OWNER(timer, approval, timer));
}

/* `refusal` is NULL if it was allowed. */
static void conclude(struct approval *approval, const struct err *refusal)
{
    bool for_the_grant = !refusal && approval->level == APPROVAL_GRANT;

    approval->answered = true;
    if (refusal)
        approval->refusal = *refusal;
    log_event(LOG_LEVEL_INFO, "approval.answer",
              json_pack("{s:s, s:b}", "approval", approval->id, "allowed", refusal == NULL));
    LIST_EACH (ask, &approval->waiters, ask, waiter.node) {
        ask->approval = NULL;
        if (!refusal && !for_the_grant)
            ask->approved = json_incref(approval->approved);
    }
    waiters_wake(&approval->waiters, refusal);
    timer_stop(&approval->timer);
    if (approval->polled && !for_the_grant)
        timer_after(&approval->timer, ANSWER_KEPT_MS, answer_forgotten);
    else
        approval_free(approval);
}

static void refuse(struct approval *approval, const char *event, const struct actor *by,
                   const char *reason, const struct err *refusal)
{
    journal_keep(approval->task->keeper, record_of(approval, event, by, reason));
    conclude(approval, refusal);
}

static void timed_out(struct timer *timer)
{
    struct approval *approval = OWNER(timer, approval, timer);
    struct err why;

    err_set(&why, ERR_APPROVAL_TIMEOUT,
            "try again when the task's owner is there to answer with `chit approval watch`",
            "nobody answered the approval %s within %s", approval->id,
            duration_format(approval->task->keeper->approval_timeout).text);
    refuse(approval, "approval.expire", NULL, "nobody answered", &why);
}

void approval_deny(struct approval *approval, const struct actor *by, const char *reason)
{
    struct err why;

    err_set(&why, ERR_APPROVAL_DENIED, "do without it, or talk to the task's owner",
            "%s denied the approval %s%s%s", by->user, approval->id, reason ? ": " : "",
            reason ? reason : "");
    refuse(approval, "approval.deny", by, reason, &why);
}

static void cancel(struct approval *approval, enum err_code code, const char *reason)
{
    struct err why;

    approval->polled = false;
    err_set(&why, code, "see `chit-shim grants`, then ask again",
            "the approval %s was withdrawn: %s", approval->id, reason);
    refuse(approval, "approval.cancel", NULL, reason, &why);
}

void approvals_cancel(struct task *task, const struct grant *grant, enum err_code code,
                      const char *reason)
{
    LIST_EACH (approval, &task->approvals, approval, of_task) {
        if (grant && approval->grant != grant)
            continue;
        if (approval->answered)
            approval_free(approval);
        else
            cancel(approval, code, reason);
    }
}

void approval_leave(struct ask *ask)
{
    struct approval *approval = MOVE(ask->approval);

    if (approval && !approval->polled && !list_linked(&approval->waiters))
        cancel(approval, ERR_APPROVAL_TIMEOUT, "its request went away");
}

/* Makes a yes for the whole grant durable. */
static bool approve_grant(struct approval *approval, const struct actor *by, json_t *approved,
                          json_t *record, struct err *err)
{
    struct grant *root = grant_root(approval->grant);
    json_t *reason = json_object_get(approval->details, "reason");

    root->approved = json_incref(approved);
    if (approval->proposed
            ? grant_add(&approval->proposed, by,
                        json_join(json_pack("{s:O*}", "reason", reason), json_incref(approved)),
                        record, err)
            : journal_transact(root->task->keeper, task_put, root->task, json_incref(record), err))
        return true;
    json_decref(MOVE(root->approved));
    return false;
}

/* A task and its subtasks may each have asked about one grant, and one yes answers them all. */
static void release_others(struct grant *root)
{
    struct keeper *keeper = root->task->keeper;

    LIST_EACH (other, &keeper->approvals, approval, node) {
        if (other->level != APPROVAL_GRANT || grant_root(other->grant) != root)
            continue;
        if (other->answered) {
            approval_free(other);
            continue;
        }
        journal_keep(keeper, record_of(other, "approval.cancel", NULL, "its grant was approved"));
        conclude(other, NULL);
    }
}

bool approval_allow(struct approval *approval, const struct actor *by, const char *reason,
                    struct err *err)
{
    json_auto_t *record = record_of(approval, "approval.allow", by, reason);
    json_auto_t *approved = json_pack("{s:s, s:s}", "approval", approval->id, "approver", by->user);
    struct grant *root = approval->level == APPROVAL_GRANT ? grant_root(approval->grant) : NULL;

    if (!record || !approved)
        return err_no_memory(err);
    if (root ? !approve_grant(approval, by, approved, record, err)
             : !journal_transact(approval->task->keeper, NULL, NULL, MOVE(record), err))
        return false;
    approval->approved = MOVE(approved);
    conclude(approval, NULL);
    if (root)
        release_others(root);
    return true;
}

static json_t *query_of(const struct ask *ask)
{
    return ask->action ? json_object_get(json_object_get(ask->message, "action"), "query") : NULL;
}

static json_t *details_of(const struct ask *ask, const struct grant *grant,
                          enum approval_level level, const char *reason)
{
    AUTO(buf) summary = {0};

    if (level == APPROVAL_GRANT || !ask->action)
        buf_printf(&summary, "use %s%s%s", grant->terms->text,
                   level == APPROVAL_GRANT ? " for the rest of the task" : " for one lease",
                   ask->action ? ", first to " : "");
    if (ask->action)
        action_describe(ask->action, &summary);
    if (json_string_length(query_of(ask))) {
        buf_add_text(&summary, ", with the query ");
        buf_add_json_bytes(&summary, query_of(ask));
    }
    if (summary.failed)
        return NULL;
    return json_pack("{s:o, s:s*, s:o*, s:s*}", "summary", json_text(buf_text(&summary)), "origin",
                     ask->action ? action_origin(ask->action) : NULL, "action",
                     ask->action ? action_record(ask->action) : NULL, "reason", reason);
}

static bool check_room(struct task *task, struct err *err)
{
    const struct task *root = task_root(task);
    size_t pending = 0;

    if (task->keeper->stopping)
        return err_set(err, ERR_UNAVAILABLE, "try again in a moment", "the broker is stopping");
    for (const struct task *at = root; at; at = task_next_within(at, root))
        LIST_EACH (approval, &at->approvals, approval, of_task)
            pending += !approval->answered;
    if (pending >= APPROVALS_MAX)
        return err_set(err, ERR_LIMIT, "wait until the task's owner has answered some",
                       "the task already has %d approvals pending", APPROVALS_MAX);
    return task_charge_sync(task, err);
}

static bool record_request(const struct approval *approval, struct err *err)
{
    json_t *record = json_join(record_of(approval, "approval.request", NULL, NULL),
                               json_pack("{s:s, s:s, s:o}", "kind", kind_of(approval), "scope",
                                         approval->grant->terms->text, "expires_at",
                                         json_time(approval->expires_at)));

    if (!(record = json_join(record, json_incref(approval->details))))
        return err_no_memory(err);
    json_object_del(record, "summary"); /* it may quote the query */
    return journal_transact(approval->task->keeper, NULL, NULL, record, err);
}

static struct approval *approval_open(const struct ask *ask, struct grant *grant,
                                      enum approval_level level, const char *reason,
                                      struct err *err)
{
    struct keeper *keeper = ask->task->keeper;

    if (!check_room(ask->task, err))
        return NULL;
    struct approval *approval = malloc(sizeof *approval);
    if (!approval) {
        err_no_memory(err);
        return NULL;
    }
    *approval = (struct approval){.task = grant->task,
                                  .grant = grant,
                                  .level = level,
                                  .query = json_incref(query_of(ask)),
                                  .details = details_of(ask, grant, level, reason),
                                  .created_at = clock_wall()};
    approval->expires_at = approval->created_at + keeper->approval_timeout;
    id_make(approval->id, 'a', 0, 8);
    if (!record_request(approval, err)) {
        approval_free(approval);
        return NULL;
    }
    list_append(&keeper->approvals, &approval->node);
    list_append(&grant->task->approvals, &approval->of_task);
    timer_after(&approval->timer, keeper->approval_timeout, timed_out);
    log_event(LOG_LEVEL_INFO, "approval.request",
              json_pack("{s:s, s:s}", "approval", approval->id, "task", grant->task->id));
    json_auto_t *view = approval_view(approval);
    notify(ask->task, view);
    return approval;
}

bool approval_is_needed(const struct ask *ask, struct grant *grant, enum approval_level level)
{
    if (level == APPROVAL_USE)
        return !ask->approved;
    return level == APPROVAL_GRANT && !grant_root(grant)->approved;
}

static struct approval *pending_for(const struct grant *grant)
{
    LIST_EACH (approval, &grant->task->approvals, approval, of_task)
        if (approval->grant == grant && approval->level == APPROVAL_GRANT && !approval->answered)
            return approval;
    return NULL;
}

bool approval_is_pending(const struct grant *grant)
{
    return pending_for(grant) != NULL;
}

bool approval_await(struct ask *ask, struct grant *grant, enum approval_level level,
                    struct err *err)
{
    struct approval *approval = level == APPROVAL_GRANT ? pending_for(grant) : NULL;

    if (!approval && !(approval = approval_open(ask, grant, level, NULL, err)))
        return false;
    ask->approval = approval;
    return ask_wait(ask, &approval->waiters);
}

static struct approval *polled_for(const struct ask *ask, enum approval_level level)
{
    LIST_EACH (approval, &ask->task->approvals, approval, of_task)
        if (approval->polled && approval->level == level &&
            (approval->grant == ask->grant ||
             (approval->proposed &&
              text_equal(approval->grant->terms->text, ask->grant->terms->text))))
            return approval;
    return level == APPROVAL_GRANT ? pending_for(ask->grant) : NULL;
}

bool approval_poll(struct ask *ask, enum approval_level level, struct grant **proposed,
                   const char *reason, struct approval **pending, struct err *err)
{
    struct approval *approval = polled_for(ask, level);

    if (!approval) {
        if (!(approval = approval_open(ask, ask->grant, level, reason, err)))
            return false;
        approval->proposed = MOVE(*proposed);
    }
    approval->polled = true;
    *pending = approval->answered ? NULL : approval;
    if (*pending)
        return true;
    /* An answer is given once: a yes is then spent, and after a no the agent may ask anew. */
    ask->approved = MOVE(approval->approved);
    *err = approval->refusal;
    approval_free(approval);
    return ask->approved != NULL;
}
