#include "broker/keeper/channel/agent_calls.h"

#include "base/document.h"
#include "broker/keeper/channel/ask_approval.h"
#include "broker/keeper/model/mint.h"
#include "broker/keeper/model/request_body.h"
#include "broker/keeper/model/revocation.h"
#include "broker/keeper/model/task_create.h"
#include "broker/keeper/model/task_dir.h"
#include "broker/keeper/model/view.h"
#include "broker/policy/core/model.h"
#include "broker/record/lease_id.h"

#include <sys/param.h>

enum {
    /* A helper's credential has at least a third of its life left, or this much. */
    HELPER_MARGIN_MS = 5 * MINUTE_MS,
    HELPER_LEAST_MS = 2 * SECOND_MS,
};

static json_t *body_of(const struct ask *ask)
{
    return json_object_get(ask->message, "body");
}

static json_t *reply(int status, json_t *body)
{
    return json_pack("{s:i, s:o}", "status", status, "body", body);
}

static bool list_grants(struct ask *ask, struct err *err)
{
    const struct task *task = ask->task;

    (void)err;
    return ask_answer(
        ask, reply(200, json_pack("{s:s, s:s*, s:s*, s:o, s:o, s:o}", "task", task->id, "name",
                                  task->facts.name, "parent", task->facts.parent_id, "expires_at",
                                  json_time(task->facts.expires_at), "grants",
                                  task_grants_view(task), "askable", askable_view(task))));
}

static bool explain_refusal(struct ask *ask, struct err *err)
{
    const struct last_refusal *last = &ask->task->refusal;
    json_t *view = !last->time
                       ? json_null()
                       : json_pack("{s:o, s:s, s:o, s:o, s:o*}", "time", json_time(last->time),
                                   "code", err_name(last->why.code), "message",
                                   json_text(last->why.message), "hint", json_text(last->why.hint),
                                   "seq", last->seq ? json_integer(last->seq) : NULL);

    (void)err;
    return ask_answer(ask, reply(200, json_pack("{s:o}", "refusal", view)));
}

/* Sets ask->grant. For a template that the task may ask for but does not hold with these
 * parameters, that is a new grant, which the caller owns through *proposed. */
static bool choose_grant(struct ask *ask, const char *name, struct grant **proposed,
                         struct err *err)
{
    json_auto_t *parts = NULL;
    struct err ignored;

    if (grant_find(ask->task, name, &ask->grant, err))
        return true;
    if (!name || err->code != ERR_OUT_OF_SCOPE || !grant_text_parse(name, &parts, &ignored) ||
        !json_has_string(ask->task->facts.askable, json_get_string(parts, "template")))
        return false;
    return grant_from_text(ask->task, name, proposed, err) && (ask->grant = *proposed);
}

/* Under proxy delivery each use asks for itself. A direct credential's uses cannot, so its lease
 * does. */
static enum approval_level level_to_issue(const struct scope_terms *terms)
{
    return terms->approval == APPROVAL_USE && !terms->direct ? APPROVAL_NONE : terms->approval;
}

/* Sets *answered if the agent has been told to ask again. */
static bool clear_approval(struct ask *ask, struct grant **proposed, const char *reason,
                           bool *answered, struct err *err)
{
    enum approval_level level = *proposed ? APPROVAL_GRANT : level_to_issue(ask->grant->terms);
    struct approval *pending = NULL;
    bool ok = !ask_needs_approval(ask, ask->grant, level) ||
              ask_poll_approval(ask, level, proposed, reason, &pending, err);

    if (*proposed)
        ask->grant = NULL; /* it goes with the caller's scope */
    if (pending)
        *answered =
            ask_answer(ask, reply(202, json_pack("{s:s, s:o}", "approval", pending->id,
                                                 "expires_at", json_time(pending->expires_at))));
    return ok;
}

static json_t *lease_reply(const struct lease *lease, const char *token, int64_t expires_at)
{
    const struct grant *grant = lease->grant;

    return json_pack("{s:s, s:s, s:o, s:s, s:s, s:s}", "id", lease_id_format(lease->number).text,
                     "token", token, "expires_at", json_time(expires_at), "grant", grant->id,
                     "template", grant->terms->template, "delivery",
                     grant->terms->direct ? "direct" : "proxy");
}

static int status_of(const struct ask *ask)
{
    return text_equal(json_get_string(ask->message, "call"), "credential") ? 200 : 201;
}

/* The ask's run once it has a direct lease, whose credential may still have to be minted. */
static bool deliver_direct(struct ask *ask, struct err *err)
{
    struct lease *lease = lease_by_number(ask->task->keeper, ask->lease);
    struct credential credential = {0};
    struct list *waiters = NULL;

    if (!lease)
        return err_set(err, ERR_TOKEN_EXPIRED, "ask again", "the lease ended during its mint");
    if (!mint_obtain(lease, &credential, &waiters, err))
        return false;
    if (waiters)
        return ask_wait(ask, waiters);
    /* Whatever the template says, a master secret never enters a sandbox. */
    if (!lease->credential)
        return err_set(err, ERR_UNSUPPORTED, "use proxy delivery for this secret",
                       "only a minted credential can be handed out");

    int64_t until = tracked_usable_until(lease->credential);
    json_t *body = lease_reply(lease, credential.token ?: credential.access_key_id,
                               until ? MIN(until, lease->expires_at) : lease->expires_at);
    body = json_join(body, json_pack("{s:o, s:o}", "credential", credential_write(&credential),
                                     "usable_until", json_time(until)));
    return ask_answer_recorded(ask, reply(status_of(ask), body));
}

static bool deliver(struct ask *ask, const struct lease *lease, const char *token, struct err *err)
{
    ask->lease = lease->number;
    if (!lease->grant->terms->direct)
        return ask_answer_recorded(
            ask, reply(status_of(ask), lease_reply(lease, token, lease->expires_at)));
    ask->run = deliver_direct;
    return deliver_direct(ask, err);
}

static bool issue(struct ask *ask, struct grant **proposed, struct lease_order *order,
                  struct err *err)
{
    AUTO(buf) token = {0};
    struct lease *lease = NULL;
    bool answered = false;

    if (!grant_check_usable(ask->grant, err) || !grant_check_direct(ask->grant, err) ||
        !clear_approval(ask, proposed, order->reason, &answered, err))
        return false;
    if (answered)
        return true;
    order->consent = ask->consent;
    if (!lease_issue(ask->grant, order, &lease, &token, err))
        return false;
    ask->owns_lease = !order->automatic;
    return deliver(ask, lease, buf_text(&token), err);
}

static bool issue_lease(struct ask *ask, struct err *err)
{
    static const char *const keys[] = {"grant", "ttl", "reason", NULL};
    const json_t *body = body_of(ask);
    struct lease_order order = {0};
    AUTO(grant) *proposed = NULL;
    const char *name = NULL;

    return document_check_keys(body, "", keys, err) &&
           request_text(body, "grant", GRANT_MEMBER_MAX, &name, err) &&
           request_text(body, "reason", REASON_MAX, &order.reason, err) &&
           request_duration(body, "ttl", &order.ttl, err) &&
           choose_grant(ask, name, &proposed, err) && issue(ask, &proposed, &order, err);
}

static bool covers_repo(const struct grant *grant, const char *origin, const char *repo)
{
    json_auto_t *request =
        json_pack("{s:s, s:s, s:s, s:s++, s:s}", "type", "git", "origin", origin, "method", "GET",
                  "path", "/", repo, "/info/refs", "repo", repo);
    static const char *const ops[] = {"fetch", "push"};
    const struct scope *scope = grant->scope;

    for (size_t i = 0; i < COUNT(ops); i++) {
        AUTO(action) *action = NULL;
        struct err err;

        if (json_object_set_new(request, "op", json_string(ops[i])) == 0 &&
            action_parse(request, &action, &err) &&
            policy_decide(&scope, 1, ANY_SCOPE, action).allowed)
            return true;
    }
    return false;
}

static bool suits_helper(const struct grant *grant, const json_t *body, const char *origin)
{
    const char *kind = json_get_string(body, "kind"), *repo = json_get_string(body, "repo");

    const struct secret *secret = grant_secret(grant);

    return grant->terms->secret && (!kind || (secret && text_equal(kind, secret->kind))) &&
           (!origin || scope_names_origin(grant->scope, origin)) &&
           (!origin || !repo || covers_repo(grant, origin, repo));
}

static bool choose_for_helper(struct ask *ask, struct err *err)
{
    const json_t *body = body_of(ask);
    const char *name = NULL, *text = NULL;
    AUTO(buf) origin = {0};

    if (!request_text(body, "grant", GRANT_MEMBER_MAX, &name, err) ||
        !request_text(body, "origin", GRANT_MEMBER_MAX, &text, err) ||
        (text && !origin_normalise(text, false, &origin, err)))
        return false;
    if (name)
        return grant_find(ask->task, name, &ask->grant, err);
    for (size_t i = 0; i < ask->task->grant_count; i++) {
        struct grant *grant = ask->task->grants[i];
        if ((!ask->grant || grant_is_suspended(ask->grant)) &&
            suits_helper(grant, body, origin.data))
            ask->grant = grant;
    }
    if (ask->grant)
        return true;
    if (text)
        json_object_set_new(ask->message, "origin", json_string(buf_text(&origin)));
    return err_set(err, ERR_NOT_FOUND, "`chit-shim grants` says what is allowed",
                   "no grant of this task has a credential for that");
}

static bool is_reusable(const struct grant *grant)
{
    const struct lease *lease = grant->current;

    if (!lease || (!grant->terms->direct && !grant->current_token))
        return false;
    const struct tracked_credential *credential = lease->credential;
    int64_t life = lease->expires_at - lease->issued_at, end = lease->deadline;
    if (grant->terms->direct && credential && credential->state == TRACKED_LIVE &&
        credential->good_until < end - SECOND_MS) {
        end = credential->good_until;
        life = end - credential->made_at;
    }
    /* A new lease could last no longer than one that ends with the task. */
    return end == grant->task->facts.deadline ||
           end - clock_boot() >= MIN(life / 3, HELPER_MARGIN_MS);
}

static bool serve_helper(struct ask *ask, struct err *err)
{
    static const char *const keys[] = {"grant", "origin", "repo", "kind", NULL};
    struct grant *none = NULL;

    if (!document_check_keys(body_of(ask), "", keys, err) || !choose_for_helper(ask, err) ||
        !grant_check_usable(ask->grant, err) || !grant_check_direct(ask->grant, err))
        return false;
    if (ask->task->facts.deadline - clock_boot() < HELPER_LEAST_MS)
        return err_set(err, ERR_TOKEN_EXPIRED, "start a new task", "the task is about to end");
    if (is_reusable(ask->grant) &&
        !ask_needs_approval(ask, ask->grant, level_to_issue(ask->grant->terms)))
        return deliver(ask, ask->grant->current, ask->grant->current_token, err);
    return issue(ask, &none, &(struct lease_order){.automatic = true}, err);
}

static struct lease *own_lease(struct task *task, const char *name, struct err *err)
{
    struct lease *lease = lease_by_id(task->keeper, name);

    if (lease && lease->grant->task == task)
        return lease;
    if (name && lease_by_token(task, name, &lease, err))
        return lease;
    err_set(err, ERR_NOT_FOUND, "give the lease's id or its token; an ended one needs nothing more",
            "this task has no such live lease");
    return NULL;
}

static bool return_lease(struct ask *ask, struct err *err)
{
    struct task *task = ask->task;
    const char *name = json_get_string(ask->message, "arg");

    ask->unrecorded = true;
    if (!own_lease(task, name, err))
        return false;
    journal_settle();
    /* A commit that failed takes its leases with it. */
    struct lease *lease = own_lease(task, name, err);
    if (!lease)
        return false;
    struct short_text id = lease_id_format(lease->number);
    link_cut(ask->link, "lease", id.text);
    task_dir_guard(task);
    lease_revoke(lease, "the agent gave it back", NULL);
    return ask_answer_regardless(ask,
                                 reply(200, json_pack("{s:s, s:o}", "id", id.text, "usable",
                                                      credentials_usable(task->keeper, id.text))));
}

static struct task *own_subtask(const struct task *task, const char *id)
{
    struct task *subtask = task_find(task->keeper, id);

    return subtask && subtask->parent == task ? subtask : NULL;
}

static bool end_subtask(struct ask *ask, struct err *err)
{
    struct keeper *keeper = ask->task->keeper;
    const char *id = json_get_string(ask->message, "arg");
    struct task *subtask = own_subtask(ask->task, id);

    ask->unrecorded = true;
    if (subtask) {
        task_end(subtask, "its command finished", NULL);
        journal_commit();
    }
    json_t *ended = json_object_get(keeper->ended, id);
    if (!text_equal(json_get_string(ended, "parent"), ask->task->id))
        return err_set(err, ERR_NOT_FOUND, "give the id that its creation returned",
                       "this task has no such subtask");
    /* The host's paths are none of the sandbox's business. */
    return ask_answer(
        ask, reply(200, json_join(json_copy(ended), json_pack("{s:s+}", "dir", "sub/", id))));
}

static bool create_subtask(struct ask *ask, struct err *err)
{
    int64_t pid = json_get_integer(ask->message, "pid");
    const struct task_order order = {.body = body_of(ask),
                                     .parent = ask->task,
                                     .creator = ask->task->facts.creator,
                                     .owner = pid > 0 && pid <= INT32_MAX ? (pid_t)pid : 0};
    struct task *subtask = NULL;

    if (!task_create(ask->task->keeper, &order, &subtask, err))
        return false;
    return ask_answer(
        ask, reply(201, json_pack("{s:s, s:s+, s:o}", "id", subtask->id, "dir", "sub/", subtask->id,
                                  "expires_at", json_time(subtask->facts.expires_at))));
}

bool agent_call_ends_access(const struct ask *ask)
{
    const char *name = json_get_string(ask->message, "arg");
    struct err err;

    return (ask->run == return_lease && own_lease(ask->task, name, &err)) ||
           (ask->run == end_subtask && own_subtask(ask->task, name));
}

ask_fn *agent_call_find(const char *name)
{
    static const struct {
        const char *name;
        ask_fn *run;
    } calls[] = {
        {"lease.issue", issue_lease},   {"credential", serve_helper},
        {"lease.return", return_lease}, {"grants", list_grants},
        {"why", explain_refusal},       {"subtask.create", create_subtask},
        {"subtask.end", end_subtask},
    };

    for (size_t i = 0; i < COUNT(calls); i++)
        if (text_equal(calls[i].name, name))
            return calls[i].run;
    return NULL;
}
