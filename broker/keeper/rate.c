/* A task's rate, which it shares with its subtasks. Over it, requests are refused. Under it, a
 * burst is spread out while other tasks are busy too, so that it does not take the machine from
 * them. */
#include "broker/keeper/link.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* A large request makes a large record, so it counts as several. */
    BYTES_PER_REQUEST = 4096,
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
};

static bool rate_error(const struct task *task, struct err *err)
{
    return err_set(err, ERR_RATE, "slow down, or ask the task's owner for a higher --rate",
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

static void throttle_over(struct timer *timer)
{
    struct ask *ask = OWNER(timer, ask, throttle);
    struct err why;

    rate_error(ask->task, &why);
    ask_fail(ask, &why);
}

static void throttle(struct ask *ask)
{
    if (ask->size > PAUSE_ABOVE_BYTES)
        link_pause(ask->link, (int64_t)(ask->size / PAUSE_BYTES_PER_MS));
    ask->task->over_rate++;
    task_count(ask->task, COUNT_REFUSALS, 1);
    timer_after(&ask->task->summary, SUMMARY_MS, summary_due);
    timer_after(&ask->throttle, THROTTLE_MS, throttle_over);
}

static bool charge(struct task *root, const struct ask *ask)
{
    return bucket_take(&root->requests, root->rate, root->rate * BURST_SECONDS,
                       (int64_t)(1 + ask->size / BYTES_PER_REQUEST));
}

static void run_or_throttle(struct task *root, struct ask *ask)
{
    if (charge(root, ask))
        ask_run(ask);
    else
        throttle(ask);
}

static bool has_turn(struct task *root)
{
    int64_t pace = MAX(PACE_MIN, PACE_PER_RATE * root->rate);

    return clock_boot() >= root->keeper->shared_until ||
           bucket_take(&root->pace, pace, 1 + pace * PACE_STEP_MS / SECOND_MS, 1);
}

static void next_turn(struct timer *timer)
{
    struct task *root = OWNER(timer, task, next_turn);

    while (list_linked(&root->paced) && has_turn(root)) {
        struct ask *ask = OWNER(root->paced.next, ask, waiter.node);

        list_remove(&ask->waiter.node);
        ask->paced = false;
        run_or_throttle(root, ask);
    }
    if (list_linked(&root->paced))
        timer_after(timer, PACE_STEP_MS, next_turn);
}

void rate_admit(struct ask *ask)
{
    struct task *root = task_root(ask->task);
    struct keeper *keeper = root->keeper;

    if (keeper->last_asker[0] && !text_equal(keeper->last_asker, root->id))
        keeper->shared_until = clock_boot() + SHARED_MS;
    memcpy(keeper->last_asker, root->id, sizeof root->id);
    if (agent_call_ends_access(ask)) {
        (void)!charge(root, ask);
        ask_run(ask);
    } else if (!list_linked(&root->paced) && has_turn(root)) {
        run_or_throttle(root, ask);
    } else {
        ask->paced = true;
        list_append(&root->paced, &ask->waiter.node);
        timer_after(&root->next_turn, PACE_STEP_MS, next_turn);
    }
}
