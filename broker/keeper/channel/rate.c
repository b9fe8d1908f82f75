#include "broker/keeper/channel/rate.h"

#include "broker/keeper/channel/agent_calls.h"

#include <sys/param.h>

enum {
    /* A large request makes a large record, so it counts as several. */
    BYTES_PER_REQUEST = 4096,
    QUEUED_ASKS_MAX = 1024,
    QUEUED_BYTES_MAX = 16 << 20,
    /* A queue is looked at this often at least, so that it is emptied soon when a stop begins. */
    LOOK_MS = 100,
    /* Answering a flood at once would only let it spin faster. */
    THROTTLE_MS = 100,
    /* A large message has cost its time before it can be refused, so the next is read later. */
    PAUSE_ABOVE_BYTES = 64 << 10,
    PAUSE_BYTES_PER_MS = 4096,
    SHARED_MS = 1000,
    PACE_PER_RATE = 2,
    PACE_MIN = 500, /* a second */
    PACE_STEP_MS = 2,
    /* About as many requests as one core serves in a millisecond. */
    BATCH_PER_SYNC_MS = 4,
};

static int64_t cost_of(const struct ask *ask)
{
    return (int64_t)(1 + ask->message.size / BYTES_PER_REQUEST);
}

static int64_t request_wait(struct task *root, int64_t ahead)
{
    return bucket_wait(&root->limiter.requests.bucket, root->facts.rate,
                       root->facts.rate * BURST_SECONDS, ahead);
}

static bool has_room(const struct ask_queue *queue, int64_t wait)
{
    return wait <= QUEUE_WAIT_MAX_MS && queue->count < QUEUED_ASKS_MAX &&
           queue->bytes < QUEUED_BYTES_MAX;
}

static void look_again(struct ask_queue *queue, int64_t wait, timer_fn *serve)
{
    if (queue->count)
        timer_after(&queue->next_turn, MIN(MAX(wait, PACE_STEP_MS), LOOK_MS), serve);
}

static void enqueue(struct ask_queue *queue, struct ask *ask, timer_fn *serve)
{
    ask->queue = queue;
    list_append(&queue->asks, &ask->waiter.node);
    queue->count++;
    queue->bytes += ask->message.size;
    queue->cost += cost_of(ask);
    look_again(queue, 0, serve);
}

void rate_leave(struct ask *ask)
{
    struct ask_queue *queue = MOVE(ask->queue);

    if (!queue)
        return;
    list_remove(&ask->waiter.node);
    queue->count--;
    queue->bytes -= ask->message.size;
    queue->cost -= cost_of(ask);
}

static struct ask *dequeue(struct ask_queue *queue)
{
    struct ask *ask = OWNER(queue->asks.next, ask, waiter.node);

    rate_leave(ask);
    return ask;
}

/* Refusals */

/* The rate has not paid for this ask, so it gets no record and no sync of its own. */
static void count_refusal(struct ask *ask)
{
    if (ask->message.size > PAUSE_ABOVE_BYTES)
        link_pause(ask->link, (int64_t)(ask->message.size / PAUSE_BYTES_PER_MS));
    limiter_count_refusal(ask->task);
}

static void throttle_over(struct timer *timer)
{
    struct ask *ask = OWNER(timer, ask, throttle);
    struct err why;

    limiter_error(ask->task, &why);
    err_set(&why, why.code, why.hint,
            "%s, and its queue is full: it holds a wait of %s, %d requests and %d MiB at most",
            why.message, duration_format(QUEUE_WAIT_MAX_MS).text, QUEUED_ASKS_MAX,
            QUEUED_BYTES_MAX >> 20);
    ask_fail(ask, &why);
}

void rate_cancel(struct ask *ask)
{
    struct err why;

    count_refusal(ask);
    limiter_error(ask->task, &why);
    err_prefix(&why, "the client hung up while its request waited");
    ask_fail(ask, &why);
}

/* Requests */

/* On a slow disk the others wait for syncs, not for the processor, and a request that shares a sync
 * with theirs costs them little. So a commit may carry as much work as fits into one sync. */
static bool joins_batch(struct task *root)
{
    struct limiter *limiter = &root->limiter;

    if (limiter->batch_commit != journal_status()->commits)
        limiter->batch = 0;
    limiter->batch_commit = journal_status()->commits;
    return journal_status()->sync_ms >= PACE_STEP_MS &&
           limiter->batch++ < journal_status()->sync_ms * BATCH_PER_SYNC_MS;
}

static bool keeps_pace(struct task *root)
{
    int64_t pace = MAX(PACE_MIN, PACE_PER_RATE * root->facts.rate);

    return clock_boot() >= keeper.shared_until || joins_batch(root) ||
           bucket_take(&root->limiter.pace, pace, 1 + pace * PACE_STEP_MS / SECOND_MS, 1);
}

/* A stop would cut what still waits, so then all that the queue has room for goes ahead. */
static bool has_turn(struct task *root)
{
    return (request_wait(root, 0) == 0 && keeps_pace(root)) || keeper.stopping;
}

static void charge_and_run(struct task *root, struct ask *ask)
{
    bucket_spend(&root->limiter.requests.bucket, cost_of(ask));
    ask_run(ask);
}

static void serve_requests(struct timer *timer)
{
    struct task *root = OWNER(timer, task, limiter.requests.next_turn);
    struct ask_queue *queue = &root->limiter.requests;

    while (queue->count && has_turn(root))
        charge_and_run(root, dequeue(queue));
    look_again(queue, request_wait(root, 0), serve_requests);
}

static void note_asker(const struct task *root)
{
    if (keeper.last_asker[0] && !text_equal(keeper.last_asker, root->id))
        keeper.shared_until = clock_boot() + SHARED_MS;
    memcpy(keeper.last_asker, root->id, sizeof root->id);
}

void rate_admit(struct ask *ask)
{
    struct task *root = task_root(ask->task);
    struct ask_queue *queue = &root->limiter.requests;
    int64_t wait = request_wait(root, queue->cost);

    note_asker(root);
    if (agent_call_ends_access(ask)) {
        /* It is charged only where that makes nobody wait longer than was worked out. */
        bucket_spend(&queue->bucket, wait == 0);
        ask_run(ask);
    } else if (!has_room(queue, wait)) {
        count_refusal(ask);
        timer_after(&ask->throttle, THROTTLE_MS, throttle_over);
    } else if (!queue->count && has_turn(root)) {
        charge_and_run(root, ask);
    } else {
        enqueue(queue, ask, serve_requests);
    }
}

/* Subtasks and approvals */

static void serve_syncs(struct timer *timer)
{
    struct task *root = OWNER(timer, task, limiter.syncs.next_turn);
    struct limiter *limiter = &root->limiter;

    while (limiter->syncs.count && (limiter_sync_wait(&root->limiter, 0) == 0 || keeper.stopping)) {
        limiter->sync_is_due = true;
        ask_run(dequeue(&limiter->syncs));
        limiter->sync_is_due = false;
    }
    look_again(&limiter->syncs, limiter_sync_wait(&root->limiter, 0), serve_syncs);
}

bool rate_await_sync(struct ask *ask)
{
    struct task *root = task_root(ask->task);
    struct ask_queue *queue = &root->limiter.syncs;

    if (!has_room(queue, limiter_sync_wait(&root->limiter, (int64_t)queue->count)))
        return false;
    enqueue(queue, ask, serve_syncs);
    return true;
}
