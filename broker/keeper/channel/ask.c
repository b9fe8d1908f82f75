#include "broker/keeper/channel/ask.h"

#include "broker/keeper/channel/agent_calls.h"
#include "broker/keeper/channel/rate.h"
#include "broker/keeper/channel/result.h"
#include "broker/keeper/channel/use.h"
#include "broker/keeper/system/accounts.h"
#include "broker/wire/channel.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    TRIM_ABOVE_BYTES = 4 << 20,
    ASKS_MAX = 8192, /* far above what a gateway's connections can ask at once */
    ORIGIN_MAX = 300,
    METHOD_MAX = 64,
    PATH_RECORDED_MAX = 2048,
};

void ask_free(struct ask *ask)
{
    rate_leave(ask);
    list_remove(&ask->waiter.node);
    timer_stop(&ask->throttle);
    approval_abandon(MOVE(ask->approval));
    list_remove(&ask->node);
    ask->link->ask_count--;
    action_drop(&ask->action);
    json_decref(ask->message);
    json_decref(ask->answer);
    consent_drop(&ask->consent);
    /* The many small blocks of a large push would otherwise stay with the keeper for good. */
    if (ask->size > TRIM_ABOVE_BYTES)
        (void)malloc_trim(0);
    free(ask);
}

static json_t *error_answer(const struct err *err)
{
    json_t *answer = json_pack("{s:o}", "error", err_to_problem(err));

    if (err->code == ERR_RATE || err->code == ERR_CANNOT_RECORD)
        json_object_set_new(answer, "retry_after", json_integer(1));
    return answer;
}

bool ask_answer(struct ask *ask, json_t *answer)
{
    json_object_set_nocheck(answer, "id", json_object_get(ask->message, "id"));
    link_send(ask->link, answer);
    ask_free(ask);
    return true;
}

static void remember_refusal(struct task *task, const struct err *why, int64_t seq)
{
    task->refusal = (struct last_refusal){clock_wall(), seq, *why};
}

/* A lease that its asker never got must not stay alive. One that is not yet durable is left to its
 * commit, which decides whether it ever existed. */
static void drop_lease(struct ask *ask, const struct err *why)
{
    struct lease *lease = ask->owns_lease ? lease_by_number(ask->task->keeper, ask->lease) : NULL;

    if (lease && !list_linked(&lease->recorded.node))
        lease_revoke(lease, why->message, NULL);
}

void ask_fail(struct ask *ask, const struct err *err)
{
    remember_refusal(ask->task, err, 0);
    ask_answer(ask, error_answer(err));
}

static void committed(struct waiter *waiter, const struct err *failure)
{
    struct ask *ask = OWNER(waiter, ask, waiter);

    if (!failure) {
        ask_answer(ask, MOVE(ask->answer));
        return;
    }
    if (ask->use)
        use_undo(ask->use);
    drop_lease(ask, failure);
    ask_fail(ask, failure);
}

bool ask_answer_recorded(struct ask *ask, json_t *answer)
{
    ask->answer = answer;
    journal_wait(&ask->waiter, committed);
    return true;
}

static void commit_tried(struct waiter *waiter, const struct err *failure)
{
    (void)failure;
    committed(waiter, NULL);
}

bool ask_answer_regardless(struct ask *ask, json_t *answer)
{
    ask->answer = answer;
    journal_wait(&ask->waiter, commit_tried);
    return true;
}

static json_t *clipped(const json_t *message, const char *key, size_t max)
{
    const json_t *value = json_object_get(message, key);
    AUTO(buf) bytes = {0};

    if (!json_is_string(value))
        return NULL;
    buf_add_json_bytes(&bytes, value);
    return json_bytes(reader_of(bytes.data, MIN(bytes.len, max)));
}

/* What the refused request was, as far as that is known. */
static json_t *request_fields(const struct ask *ask)
{
    const json_t *message = ask->message;

    if (ask->action)
        return json_pack("{s:s, s:o}", "origin", action_origin(ask->action), "action",
                         action_record(ask->action));
    json_t *request = json_pack("{s:o*, s:o*}", "method", clipped(message, "method", METHOD_MAX),
                                "path", clipped(message, "path", PATH_RECORDED_MAX));
    if (json_object_size(request) == 0)
        json_decref(MOVE(request));
    return json_pack("{s:o*, s:o*}", "origin", clipped(message, "origin", ORIGIN_MAX), "request",
                     request);
}

static struct record_draft deny_record(const struct ask *ask, const struct err *why)
{
    struct about about =
        ask->grant ? grant_about(ask->grant, 0, NULL) : task_about(ask->task, NULL);
    json_auto_t *request = request_fields(ask);

    about.lease = ask->lease;
    struct record_draft record = record_draft_new(EVENT_DENY, &about);
    json_put_string(&record.out, "code", err_name(why->code));
    json_put_text(&record.out, "reason", why->message);
    json_put_string(&record.out, "rule", ask->rule[0] ? ask->rule : NULL);
    json_put_members(&record.out, request);
    return record;
}

/* Takes `answer`, which goes out once the refusal is recorded. */
static void record_refusal(struct ask *ask, const struct err *why, json_t *answer)
{
    struct keeper *keeper = ask->task->keeper;
    struct record_draft record = deny_record(ask, why);
    struct err err;

    if (!journal_write(&record, &err)) {
        json_decref(answer);
        ask_fail(ask, &err);
        return;
    }
    task_count(ask->task, COUNT_REFUSALS, 1);
    remember_refusal(ask->task, why, audit_last_seq(keeper->store));
    ask_answer_recorded(ask, answer);
}

static void refuse(struct ask *ask, const struct err *why)
{
    drop_lease(ask, why);
    ask->owns_lease = false;
    if (why->code == ERR_CANNOT_RECORD)
        ask_fail(ask, why);
    else if (ask->unrecorded)
        ask_answer(ask, error_answer(why));
    else
        record_refusal(ask, why, error_answer(why));
}

void ask_run(struct ask *ask)
{
    struct err err;

    if (!ask->run(ask, &err) && !(err.code == ERR_RATE && rate_await_sync(ask)))
        refuse(ask, &err);
}

static void woken(struct waiter *waiter, const struct err *failure)
{
    struct ask *ask = OWNER(waiter, ask, waiter);

    const struct approval *approval = MOVE(ask->approval);

    if (!failure && approval && approval->level == APPROVAL_USE)
        ask->consent = consent_of(approval->consent.approval, approval->consent.approver);
    if (failure)
        refuse(ask, failure);
    else
        ask_run(ask);
}

bool ask_wait(struct ask *ask, struct list *waiters)
{
    waiter_add(waiters, &ask->waiter, woken);
    return true;
}

/* The gateway has refused by itself, and only wants that recorded. */
static bool gateway_refusal(struct ask *ask, struct err *err)
{
    err_from_problem(err, json_object_get(ask->message, "error"));
    record_refusal(ask, err, json_object());
    return true;
}

/* Connections that the gateway turned away for their uid. They are not the task's doing, so they
 * count neither in its rate nor among its refusals. */
static bool record_strangers(struct ask *ask, struct err *err)
{
    uid_t uid = (uid_t)json_get_integer(ask->message, "uid");
    int64_t count = json_get_integer(ask->message, "count");
    AUTO_FREE char *user = user_name(uid);
    AUTO_FREE char *reason = text_format(NOT_THIS_UID, uid);
    struct record_draft record = task_record(ask->task, EVENT_DENY, &(struct actor){uid, user});

    json_put_string(&record.out, "code", err_name(ERR_FORBIDDEN));
    json_put_string(&record.out, "reason", reason);
    json_put_integer(&record.out, "peer_uid", uid);
    if (count > 1)
        json_put_integer(&record.out, "count", count);
    return journal_write(&record, err) ? ask_answer_regardless(ask, json_object())
                                       : ask_answer(ask, json_object());
}

static ask_fn *find_run(const json_t *message)
{
    const char *op = json_get_string(message, "op");

    if (text_equal(op, "use"))
        return use_request;
    if (text_equal(op, "api"))
        return agent_call_find(json_get_string(message, "call"));
    if (text_equal(op, "connect"))
        return use_connect;
    if (text_equal(op, "strangers"))
        return record_strangers;
    return text_equal(op, "refuse") ? gateway_refusal : NULL;
}

/* An approver must not be shown a request that nobody waits for, so one that waits for an approval,
 * or for its turn, is cut short. */
static void cancel(struct link *link, const json_t *id)
{
    struct err why;

    LIST_EACH (ask, &link->asks, ask, node) {
        if (!(ask->approval || ask->queue) || !json_equal(json_object_get(ask->message, "id"), id))
            continue;
        if (ask->queue) {
            rate_cancel(ask);
            return;
        }
        list_remove(&ask->waiter.node);
        approval_abandon(MOVE(ask->approval));
        err_set(&why, ERR_APPROVAL_TIMEOUT, "send it again, and wait for the answer",
                "the client hung up while its request waited");
        refuse(ask, &why);
        return;
    }
}

bool ask_receive(struct link *link, json_t *message, size_t size, struct err *err)
{
    const json_t *id = json_object_get(message, "id");

    if (text_equal(json_get_string(message, "op"), "cancel")) {
        cancel(link, id);
        return true;
    }
    ask_fn *start = find_run(message);
    if (!start || !json_is_integer(id) || link->ask_count >= ASKS_MAX)
        return err_set(err, ERR_MALFORMED, "report this fault", "an unknown message, or too many");
    struct ask *ask = xmalloc(sizeof *ask);
    *ask = (struct ask){.link = link,
                        .task = link->task,
                        .message = json_incref(message),
                        .run = start,
                        .size = size};
    list_append(&link->asks, &ask->node);
    link->ask_count++;
    /* Only a faulty gateway tells of strangers more often than this. */
    if (start == record_strangers &&
        bucket_take(&link->task->limiter.other_users, 2, (int64_t)4 * STRANGERS_BURST, 1))
        ask_run(ask);
    else
        rate_admit(ask);
    return true;
}
