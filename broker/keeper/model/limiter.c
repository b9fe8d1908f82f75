#include "broker/keeper/model/limiter.h"

#include "broker/keeper/model/task.h"

#include <inttypes.h>

enum { SYNCS_PER_SECOND = 10, SYNCS_BURST = 64, SUMMARY_MS = 1000 };

int64_t limiter_sync_wait(struct limiter *limiter, int64_t ahead)
{
    return bucket_wait(&limiter->syncs.bucket, SYNCS_PER_SECOND, SYNCS_BURST, ahead);
}

bool limiter_charge_sync(struct task *task, struct err *err)
{
    struct limiter *limiter = &task_root(task)->limiter;

    if (!limiter->sync_is_due && (limiter->syncs.count || limiter_sync_wait(limiter, 0) > 0))
        return err_set(err, ERR_RATE, "start fewer at once",
                       "the task is over its rate of %d subtasks and approvals a second, and this "
                       "one would wait for more than %s",
                       SYNCS_PER_SECOND, duration_format(QUEUE_WAIT_MAX_MS).text);
    limiter->sync_is_due = false;
    bucket_spend(&limiter->syncs.bucket, 1);
    return true;
}

bool limiter_error(const struct task *task, struct err *err)
{
    return err_set(err, ERR_RATE, "send fewer at once, or ask the task's owner for a higher --rate",
                   "the task is over its rate of %" PRId64 " requests a second", task->facts.rate);
}

void limiter_summarise(struct task *task)
{
    struct err why;

    timer_stop(&task->limiter.summary);
    if (!task->limiter.over_rate)
        return;
    struct record_draft record = task_record(task, EVENT_DENY, NULL);
    limiter_error(task, &why);
    json_put_string(&record.out, "code", err_name(why.code));
    json_put_string(&record.out, "reason", why.message);
    json_put_integer(&record.out, "count", task->limiter.over_rate);
    journal_keep(&record);
    task->limiter.over_rate = 0;
}

static void summary_due(struct timer *timer)
{
    /* While nothing can be written, counting on is better than piling records up. */
    if (journal_status()->failed_at)
        timer_after(timer, SUMMARY_MS, summary_due);
    else
        limiter_summarise(OWNER(timer, task, limiter.summary));
}

void limiter_count_refusal(struct task *task)
{
    task->limiter.over_rate++;
    task_count(task, COUNT_REFUSALS, 1);
    timer_after(&task->limiter.summary, SUMMARY_MS, summary_due);
}
