/* A task's life in memory. */
#include "broker/keeper/task.h"

#include "base/file.h"
#include "broker/keeper/approval.h"
#include "broker/keeper/lease.h"
#include "broker/keeper/link.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    ENDED_TASKS_KEPT = 256,
    COUNTERS_SAVE_MS = 1000,
    /* Further leases end with the `task.end` record alone, so that ending is always quick. */
    REVOKE_RECORDS_MAX = 256,
};

bool task_new(struct keeper *keeper, const char *id, json_t *facts, struct task *parent,
              struct task **out, struct err *err)
{
    AUTO(task) *task = calloc(1, sizeof *task);

    if (!task)
        return err_no_memory(err);
    *task = (struct task){
        .keeper = keeper,
        .parent = parent,
        .dir = task_dir_path(keeper, parent, id),
        .facts = json_incref(facts),
        .creator = {(uid_t)json_get_integer(facts, "uid"), json_get_string(facts, "user")},
        .expires_at = json_get_integer(facts, "expires_at"),
        .deadline = json_get_integer(facts, "deadline"),
        .rate = json_get_integer(facts, "rate"),
        .listener = -1,
    };
    (void)snprintf(task->id, sizeof task->id, "%s", id);
    if (!task->dir)
        return err_no_memory(err);
    if (index_find(&keeper->tasks_by_id, task->id))
        return err_set(err, ERR_CONFLICT, "try again", "there is a task %s already", task->id);
    index_add(&keeper->tasks_by_id, task->id);
    *out = MOVE(task);
    return true;
}

void task_drop(struct task **slot)
{
    struct task *task = MOVE(*slot);

    if (!task)
        return;
    if (index_find(&task->keeper->tasks_by_id, task->id) == task->id)
        index_remove(&task->keeper->tasks_by_id, task->id);
    task_close(task);
    timer_stop(&task->expiry);
    timer_stop(&task->save_counters);
    timer_stop(&task->summary);
    timer_stop(&task->limiter.requests.next_turn);
    timer_stop(&task->limiter.syncs.next_turn);
    timer_stop(&task->relisten);
    list_remove(&task->guard.node);
    while (task->grant_count)
        grant_drop(&task->grants[--task->grant_count]);
    json_decref(task->facts);
    json_decref(task->refusal);
    json_decref(task->followed);
    free(task->dir);
    free(task);
}

static void deadline_passed(struct timer *timer)
{
    task_end(OWNER(timer, task, expiry), "its deadline passed", NULL);
}

void task_activate(struct task *task)
{
    list_append(&task->keeper->tasks, &task->node);
    task->keeper->task_count++;
    if (task->parent)
        list_append(&task->parent->subtasks, &task->sibling);
    timer_at(&task->expiry, task->deadline, deadline_passed);
}

struct task *task_find(const struct keeper *keeper, const char *id)
{
    char *found = index_find(&keeper->tasks_by_id, id);
    struct task *task = found ? OWNER(found, task, id) : NULL;

    /* The index also has those that are not live yet, or not freed yet. */
    return task && list_linked(&task->node) ? task : NULL;
}

struct task *task_next_within(const struct task *at, const struct task *top)
{
    struct list *next = list_next(&at->subtasks, &at->subtasks);

    for (; !next && at != top; at = at->parent)
        next = list_next(&at->parent->subtasks, &at->sibling);
    return next ? OWNER(next, task, sibling) : NULL;
}

struct task *task_root(struct task *task)
{
    while (task->parent)
        task = task->parent;
    return task;
}

bool task_within(const struct task *task, const struct task *ancestor)
{
    while (task && task != ancestor)
        task = task->parent;
    return task != NULL;
}

bool task_uses_secret(const struct task *task, const char *secret)
{
    for (size_t i = 0; i < task->grant_count; i++)
        if (text_equal(task->grants[i]->terms->secret, secret))
            return true;
    return false;
}

static void counters_due(struct timer *timer)
{
    task_save_counters(OWNER(timer, task, save_counters));
}

void task_count(struct task *task, enum counter counter, int change)
{
    task->keeper->counters[counter] += change;
    for (; task; task = task->parent) {
        task->counters[counter] += change;
        if (!task->save_counters.fire)
            timer_after(&task->save_counters, COUNTERS_SAVE_MS, counters_due);
    }
}

json_t *task_record(const struct task *task, const char *event, const struct actor *by)
{
    if (!by)
        by = &task->creator;
    return json_pack("{s:s, s:s, s:I, s:s}", "event", event, "task", task->id, "uid",
                     (json_int_t)by->uid, "user", by->user);
}

/* Returns how many there were. */
static size_t end_leases(struct task *task, const struct actor *by)
{
    size_t count = 0;

    for (size_t i = 0; i < task->grant_count; i++) {
        LIST_EACH (lease, &task->grants[i]->leases, lease, node) {
            if (count++ < REVOKE_RECORDS_MAX)
                lease_revoke(lease, "the task ended", by);
            else
                lease_end(lease, ERR_TOKEN_REVOKED);
        }
    }
    return count;
}

static void remember_end(const struct task *task, const char *reason)
{
    json_t *ended = task->keeper->ended;

    if (json_object_size(ended) >= ENDED_TASKS_KEPT)
        json_object_del(ended, json_object_iter_key(json_object_iter(ended)));
    json_object_set_new(
        ended, task->id,
        json_join(task_view(task), json_pack("{s:o}", "reason", json_text(reason))));
}

static void record_end(const struct task *task, const char *reason, const struct actor *by,
                       size_t live_leases)
{
    struct keeper *keeper = task->keeper;
    json_t *fields =
        json_pack("{s:o, s:I, s:I, s:I, s:I}", "reason", json_text(reason), "leases",
                  task->counters[COUNT_LEASES], "uses", task->counters[COUNT_USES], "refusals",
                  task->counters[COUNT_REFUSALS], "live_leases", (json_int_t)live_leases);

    journal_keep(keeper, json_join(task_record(task, "task.end", by), fields));
    journal_keep_row(keeper, VAULT_TASK, task->id, NULL);
    journal_keep_row(keeper, VAULT_COUNTERS, task->id, NULL);
    /* Its records will not be recounted after a crash, so the totals above it must hold them. */
    for (struct task *above = task->parent; above; above = above->parent)
        task_save_counters(above);
    keeper->journal.checkpoint_due = true;
    log_event(LOG_LEVEL_INFO, "task.end",
              json_pack("{s:s, s:o}", "task", task->id, "reason", json_text(reason)));
}

static void free_task(struct timer *timer)
{
    struct task *task = OWNER(timer, task, expiry);

    task_drop(&task);
}

static void end_one(struct task *task, const char *reason, const struct actor *by)
{
    struct err err;

    task->ended = true;
    /* Without its directory it is dead at start-up, whether or not its end gets recorded. */
    if (!dir_remove(task->dir, &err))
        log_error("task.dir", &err);
    link_close(task->link, "the task ended");
    task_close(task);
    approvals_cancel(task, NULL, ERR_TOKEN_REVOKED, "the task ended");
    refusals_summarise(task);
    record_end(task, reason, by, end_leases(task, by));
    remember_end(task, reason);
    list_remove(&task->node);
    list_remove(&task->sibling);
    list_remove(&task->parking);
    task->keeper->task_count--;
    timer_stop(&task->save_counters);
    timer_stop(&task->relisten);
    timer_soon(&task->expiry, free_task);
}

/* It, or one below it, that has no subtasks. */
static struct task *last_within(struct task *task)
{
    while (list_linked(&task->subtasks))
        task = OWNER(task->subtasks.prev, task, sibling);
    return task;
}

void task_end(struct task *task, const char *reason, const struct actor *by)
{
    journal_settle(task->keeper);
    while (!task->ended) {
        struct task *next = last_within(task);
        end_one(next, next == task ? reason : "its parent ended", by);
    }
}
