#include "broker/keeper/admin/refused.h"

#include "broker/keeper/model/approval.h"
#include "broker/keeper/model/lease.h"
#include "broker/keeper/system/accounts.h"

#include <sys/param.h>

enum { PERIOD_MS = HOUR_MS, CALLERS_MAX = 32, RECORDS_EACH = 32 };

/* One user's refusals. The place is free again when its period is over and nothing waits. */
struct caller {
    uid_t uid;
    int64_t until;   /* clock_boot: the end of its period */
    int64_t records; /* of single refusals, in this period */
    int64_t pause;   /* before its next summary */
    json_t *calls;   /* what waits for the summary: how often each route was refused */
    struct timer summary;
};

static struct caller callers[CALLERS_MAX], others;

static void summarise(struct caller *caller)
{
    json_auto_t *calls = MOVE(caller->calls);
    int64_t total = 0;

    timer_stop(&caller->summary);
    if (!calls)
        return;
    JSON_EACH_MEMBER (route, count, calls)
        total += json_integer_value(count);
    AUTO_FREE char *user = caller == &others ? NULL : user_name(caller->uid);
    struct record_draft record =
        record_draft_new(EVENT_ADMIN_DENY, &(struct about){.uid = caller->uid, .user = user});
    json_put_string(&record.out, "reason",
                    user ? "these refusals have no records of their own"
                         : "too many users were refused to name each");
    json_put_integer(&record.out, "count", total);
    json_put_value(&record.out, "calls", calls);
    journal_keep(&record);
    caller->pause = MIN(2 * caller->pause, PERIOD_MS);
}

static void summary_due(struct timer *timer)
{
    struct caller *caller = OWNER(timer, caller, summary);

    /* While nothing can be written, counting on is better than piling records up. */
    if (journal_status()->failed_at)
        timer_after(timer, SECOND_MS, summary_due);
    else
        summarise(caller);
}

static struct caller *find_caller(uid_t uid)
{
    struct caller *unused = NULL;

    for (size_t i = 0; i < CALLERS_MAX; i++) {
        struct caller *caller = &callers[i];
        bool in_use = clock_boot() < caller->until || caller->calls;

        if (in_use && caller->uid == uid)
            return caller;
        unused = unused || in_use ? unused : caller;
    }
    return unused ?: &others;
}

static void count(struct caller *caller, const struct route *route)
{
    AUTO_FREE char *name =
        route ? text_format("%s %s", route->method, route->path) : xstrdup("connect");

    if (!caller->calls) {
        caller->calls = json_object();
        timer_at(&caller->summary, MIN(clock_boot() + caller->pause, caller->until), summary_due);
    }
    json_object_set_new(caller->calls, name,
                        json_integer(json_get_integer(caller->calls, name) + 1));
}

static bool names_something(const char *name)
{
    if (catalog_entry(name) || json_object_get(keeper.templates, name) ||
        json_object_get(keeper.builtins, name) || json_object_get(keeper.ended, name) ||
        task_find(name) || lease_by_id(name))
        return true;
    LIST_EACH (approval, &keeper.approvals, approval, node)
        if (text_equal(approval->id, name))
            return true;
    LIST_EACH (task, &keeper.tasks, task, node)
        if (grant_by_id(task, name))
            return true;
    return false;
}

static void record_one(const struct refused_call *refusal)
{
    const struct refusal_cause *cause = &refusal->cause;
    const struct about about = {
        .task = cause->task[0] ? cause->task : NULL,
        .uid = refusal->by.uid,
        .user = refusal->by.user,
        .template = names_something(cause->template) ? cause->template : NULL,
    };
    struct record_draft record = record_draft_new(EVENT_ADMIN_DENY, &about);

    if (refusal->route) {
        const char *path = refusal->route->path, *star = strchr(path, '*');
        AUTO_FREE char *named =
            star && names_something(refusal->arg)
                ? text_format("%.*s%s%s", (int)(star - path), path, refusal->arg, star + 1)
                : NULL;

        json_put_open(&record.out, "request", '{');
        json_put_string(&record.out, "method", refusal->route->method);
        json_put_string(&record.out, "path", named ? named : path);
        json_put_close(&record.out, '}');
    }
    json_put_string(&record.out, "code", err_name(refusal->code));
    json_put_string(&record.out, "reason", cause->reason);
    journal_keep(&record);
}

void refused_record(const struct refused_call *refusal)
{
    struct caller *caller = find_caller(refusal->by.uid);

    if (clock_boot() >= caller->until) {
        caller->uid = refusal->by.uid;
        caller->until = clock_boot() + PERIOD_MS;
        caller->records = 0;
        caller->pause = SECOND_MS;
    }
    if (caller == &others || caller->records == RECORDS_EACH || journal_status()->failed_at) {
        count(caller, refusal->route);
        return;
    }
    caller->records++;
    record_one(refusal);
}

void refused_flush(void)
{
    for (size_t i = 0; i < CALLERS_MAX; i++)
        summarise(&callers[i]);
    summarise(&others);
}
