/* A task's rate, which it shares with its subtasks.
 *
 *   new ask --+-- ends access ---------------------------------------+
 *             +-- nobody waits, and the rate and the pace allow it --+--> judged
 *             +-- the queue has room --> waits --> its turn comes ---+
 *             |                            +--> its client hangs up --> counted in the summary
 *             +-- otherwise ------------------> 429 ------------------> counted in the summary
 *
 * The rate lets a long burst through. The pace spreads that burst out while other tasks are busy
 * too, so that it does not take the machine from them. Subtasks and approvals each take a sync of
 * their own, so an ask for one may then wait in a second, slower queue, and is judged again. */
#include "broker/keeper/link.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* A large request makes a large record, so it counts as several. */
    BYTES_PER_REQUEST = 4096,
    /* Less than the 30 s that a gateway gives a connection until its first request. */
    WAIT_MAX_MS = 25 * SECOND_MS,
    QUEUE_MAX = 1024,
    QUEUE_BYTES_MAX = 16 << 20,
    /* A queue is looked at this often at least, so that it is emptied soon when a stop begins. */
    LOOK_MS = 100,
    /* Answering a flood at once would only let it spin faster. */
    THROTTLE_MS = 100,
    /* A large message has cost its time before it can be refused, so the next is read later. */
    PAUSE_ABOVE_BYTES = 64 << 10,
    PAUSE_BYTES_PER_MS = 4096,
    SUMMARY_MS = 1000,
    SHARED_MS = 1000,
    PACE_PER_RATE = 2,
    PACE_MIN = 500, /* a second */
    PACE_STEP_MS = 2,
    /* About as many requests as one core serves in a millisecond. */
    BATCH_PER_SYNC_MS = 4,
    SYNCS_PER_SECOND = 10,
    SYNCS_BURST = 64,
};

static int64_t cost_of(const struct ask *ask)
{
    return (int64_t)(1 + ask->size / BYTES_PER_REQUEST);
}

static int64_t request_wait(struct task *root, int64_t ahead)
{
    return bucket_wait(&root->limiter.requests.bucket, root->rate, root->rate * BURST_SECONDS,
                       ahead);
}

static int64_t sync_wait(struct task *root, int64_t ahead)
{
    return bucket_wait(&root->limiter.syncs.bucket, SYNCS_PER_SECOND, SYNCS_BURST, ahead);
}

static bool has_room(const struct queue *queue, int64_t wait)
{
    return wait <= WAIT_MAX_MS && queue->count < QUEUE_MAX && queue->bytes < QUEUE_BYTES_MAX;
}

static void look_again(struct queue *queue, int64_t wait, timer_fn *serve)
{
    if (queue->count)
        timer_after(&queue->next_turn, MIN(MAX(wait, PACE_STEP_MS), LOOK_MS), serve);
}

static void enqueue(struct queue *queue, struct ask *ask, timer_fn *serve)
{
    ask->queue = queue;
    list_append(&queue->asks, &ask->waiter.node);
    queue->count++;
    queue->bytes += ask->size;
    queue->cost += cost_of(ask);
    look_again(queue, 0, serve);
}

void rate_leave(struct ask *ask)
{
    struct queue *queue = MOVE(ask->queue);

    if (!queue)
        return;
    list_remove(&ask->waiter.node);
    queue->count--;
    queue->bytes -= ask->size;
    queue->cost -= cost_of(ask);
}

static struct ask *dequeue(struct queue *queue)
{
    struct ask *ask = OWNER(queue->asks.next, ask, waiter.node);

    rate_leave(ask);
    return ask;
}

/* Refusals */

static bool rate_error(const struct task *task, struct err *err)
{
    return err_set(err, ERR_RATE, "send fewer at once, or ask the task's owner for a higher --rate",
                   "the task is over its rate of %" PRId64 " requests a second", task->rate);
}

void refusals_summarise(struct task *task)
{
    struct err why;

    timer_stop(&task->summary);
    if (!task->over_rate)
        return;
    rate_error(task, &why);
    journal_keep(task->keeper,
                 json_join(task_record(task, "deny", NULL),
                           json_pack("{s:s, s:s, s:I}", "code", err_name(why.code), "reason",
                                     why.message, "count", task->over_rate)));
    task->over_rate = 0;
}

static void summary_due(struct timer *timer)
{
    struct task *task = OWNER(timer, task, summary);

    /* While nothing can be written, counting on is better than piling records up. */
    if (task->keeper->journal.failed_at)
        timer_after(timer, SUMMARY_MS, summary_due);
    else
        refusals_summarise(task);
}

/* The rate has not paid for this ask, so it gets no record and no sync of its own. */
static void count_refusal(struct ask *ask)
{
    if (ask->size > PAUSE_ABOVE_BYTES)
        link_pause(ask->link, (int64_t)(ask->size / PAUSE_BYTES_PER_MS));
    ask->task->over_rate++;
    task_count(ask->task, COUNT_REFUSALS, 1);
    timer_after(&ask->task->summary, SUMMARY_MS, summary_due);
}

static void throttle_over(struct timer *timer)
{
    struct ask *ask = OWNER(timer, ask, throttle);
    struct err why;

    rate_error(ask->task, &why);
    err_set(&why, why.code, why.hint,
            "%s, and its queue is full: it holds a wait of %s, %d requests and %d MiB at most",
            why.message, duration_format(WAIT_MAX_MS).text, QUEUE_MAX, QUEUE_BYTES_MAX >> 20);
    ask_fail(ask, &why);
}

void rate_cancel(struct ask *ask)
{
    struct err why;

    count_refusal(ask);
    rate_error(ask->task, &why);
    err_prefix(&why, "the client hung up while its request waited");
    ask_fail(ask, &why);
}

/* Requests */

/* On a slow disk the others wait for syncs, not for the processor, and a request that shares a sync
 * with theirs costs them little. So a commit may carry as much work as fits into one sync. */
static bool joins_batch(struct task *root)
{
    const struct keeper *keeper = root->keeper;
    struct limiter *limiter = &root->limiter;

    if (limiter->batch_commit != keeper->counters[COUNT_COMMITS])
        limiter->batch = 0;
    limiter->batch_commit = keeper->counters[COUNT_COMMITS];
    return keeper->journal.sync_ms >= PACE_STEP_MS &&
           limiter->batch++ < keeper->journal.sync_ms * BATCH_PER_SYNC_MS;
}

static bool keeps_pace(struct task *root)
{
    int64_t pace = MAX(PACE_MIN, PACE_PER_RATE * root->rate);

    return clock_boot() >= root->keeper->shared_until || joins_batch(root) ||
           bucket_take(&root->limiter.pace, pace, 1 + pace * PACE_STEP_MS / SECOND_MS, 1);
}

/* A stop would cut what still waits, so then all that the queue has room for goes ahead. */
static bool has_turn(struct task *root)
{
    return (request_wait(root, 0) == 0 && keeps_pace(root)) || root->keeper->stopping;
}

static void charge_and_run(struct task *root, struct ask *ask)
{
    bucket_spend(&root->limiter.requests.bucket, cost_of(ask));
    ask_run(ask);
}

static void serve_requests(struct timer *timer)
{
    struct task *root = OWNER(timer, task, limiter.requests.next_turn);
    struct queue *queue = &root->limiter.requests;

    while (queue->count && has_turn(root))
        charge_and_run(root, dequeue(queue));
    look_again(queue, request_wait(root, 0), serve_requests);
}

static void note_asker(const struct task *root)
{
    struct keeper *keeper = root->keeper;

    if (keeper->last_asker[0] && !text_equal(keeper->last_asker, root->id))
        keeper->shared_until = clock_boot() + SHARED_MS;
    memcpy(keeper->last_asker, root->id, sizeof root->id);
}

void rate_admit(struct ask *ask)
{
    struct task *root = task_root(ask->task);
    struct queue *queue = &root->limiter.requests;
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

bool task_charge_sync(struct task *task, struct err *err)
{
    struct task *root = task_root(task);
    struct limiter *limiter = &root->limiter;

    if (!limiter->sync_is_due && (limiter->syncs.count || sync_wait(root, 0) > 0))
        return err_set(err, ERR_RATE, "start fewer at once",
                       "the task is over its rate of %d subtasks and approvals a second, and this "
                       "one would wait for more than %s",
                       SYNCS_PER_SECOND, duration_format(WAIT_MAX_MS).text);
    limiter->sync_is_due = false;
    bucket_spend(&limiter->syncs.bucket, 1);
    return true;
}

static void serve_syncs(struct timer *timer)
{
    struct task *root = OWNER(timer, task, limiter.syncs.next_turn);
    struct limiter *limiter = &root->limiter;

    while (limiter->syncs.count && (sync_wait(root, 0) == 0 || root->keeper->stopping)) {
        limiter->sync_is_due = true;
        ask_run(dequeue(&limiter->syncs));
        limiter->sync_is_due = false;
    }
    look_again(&limiter->syncs, sync_wait(root, 0), serve_syncs);
}

bool rate_await_sync(struct ask *ask)
{
    struct task *root = task_root(ask->task);
    struct queue *queue = &root->limiter.syncs;

    if (!has_room(queue, sync_wait(root, (int64_t)queue->count)))
        return false;
    enqueue(queue, ask, serve_syncs);
    return true;
}
