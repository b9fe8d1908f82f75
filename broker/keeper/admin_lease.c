/* Routes for leases. */
#include "broker/keeper/server.h"

#include "broker/keeper/lease.h"

#include <stdlib.h>

/* Writing out many thousands of leases is slow, so it is done from a copy, on another thread. */
struct listing {
    struct buf leases; /* of struct lease_facts */
    struct buf body;
};

static void listing_drop(struct listing **slot)
{
    struct listing *listing = MOVE(*slot);

    if (!listing)
        return;
    buf_drop(&listing->leases);
    buf_drop(&listing->body);
    free(listing);
}

static bool write_listing(const struct call *call, void *context, struct err *err)
{
    struct listing *listing = context;
    const struct lease_facts *facts = (const void *)listing->leases.data;

    (void)call;
    buf_add_char(&listing->body, '[');
    for (size_t i = 0; i < listing->leases.len / sizeof *facts; i++) {
        json_auto_t *view = lease_view(&facts[i]);

        buf_add_text(&listing->body, i ? "," : "");
        buf_add_json(&listing->body, view);
    }
    buf_add_text(&listing->body, "]\n");
    return buf_check(&listing->leases, err) && buf_check(&listing->body, err);
}

static bool send_listing(struct call *call, void *context, bool ok, struct err *err)
{
    AUTO(listing) *listing = context;

    (void)err;
    return ok && call_reply_bytes(call, "application/json", &listing->body);
}

static void collect(const struct task *task, struct buf *out)
{
    for (size_t i = 0; i < task->grant_count; i++) {
        LIST_EACH (lease, &task->grants[i]->leases, lease, node) {
            struct lease_facts facts = lease_facts(lease);
            buf_add(out, &facts, sizeof facts);
        }
    }
}

static bool list_leases(struct call *call, struct err *err)
{
    const char *id = json_get_string(call->query, "task");
    const struct task *only = task_find(call->keeper, id);

    if (id && (!only || !call_may_touch(call, only->id, only->creator.uid)))
        return err_set(err, ERR_NOT_FOUND, "see `chit task list`", "there is no live task '%.64s'",
                       id);
    struct listing *listing = calloc(1, sizeof *listing);
    if (!listing)
        return err_no_memory(err);
    journal_settle(call->keeper);
    LIST_EACH (task, &call->keeper->tasks, task, node)
        if (only ? task_within(task, only) : call_sees(call, task))
            collect(task, &listing->leases);
    return call_work(call, write_listing, send_listing, listing);
}

static bool revoke_lease(struct call *call, struct err *err)
{
    struct actor by = call_actor(call);

    journal_settle(call->keeper);
    struct lease *lease = lease_by_id(call->keeper, call->arg);
    const struct task *task = lease ? lease->grant->task : NULL;
    if (!task || !call_may_touch(call, task->id, task->creator.uid))
        return err_set(err, ERR_NOT_FOUND,
                       "see `chit lease list`; `chit grant revoke` stops a grant that has no lease",
                       "there is no live lease '%.64s'", call->arg);
    json_t *body =
        json_pack("{s:s, s:s}", "id", lease_id(lease->number).text, "grant", lease->grant->id);
    /* Otherwise the next request would simply get a new lease. */
    grant_suspend(lease->grant, "a lease of its grant was revoked", &by);
    return call_reply_ended(call, body);
}

const struct route lease_routes[] = {
    {"GET", "/v1/leases", ROLE_LAUNCHER, list_leases},
    {"DELETE", "/v1/leases/*", ROLE_LAUNCHER, revoke_lease},
    {0},
};
