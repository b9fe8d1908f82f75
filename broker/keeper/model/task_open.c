#include "broker/keeper/model/task_open.h"

#include "base/file.h"
#include "broker/keeper/system/process.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

enum { UNPARK_MS = SECOND_MS };

#define OWNER_GONE "the process that started it has gone"

static bool owner_is_gone(struct err *err)
{
    return err_set(err, ERR_CONFLICT, "start the task again", OWNER_GONE);
}

/* ERR_CONFLICT only if the process is known to have gone. *out stays as it is without one. */
static bool open_owner(const struct task *task, int *out, struct err *err)
{
    pid_t pid = task->facts.owner_pid;

    if (!pid)
        return true;
    AUTO_CLOSE int fd = process_open(pid);
    /* The last two mean that the number is now a thread's. */
    if (fd < 0 && (errno == ESRCH || errno == EINVAL || errno == ENOENT))
        return owner_is_gone(err);
    if (fd < 0)
        return err_errno(err, "cannot watch process %d", (int)pid);
    int64_t started = process_start_time(pid);
    bool same = started == task->facts.owner_start;
    if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) > 0 || (started && !same))
        return owner_is_gone(err);
    if (!same)
        return err_set(err, ERR_UNAVAILABLE, "check that the broker can read /proc",
                       "cannot tell whether process %d is still the same", (int)pid);
    *out = MOVE_FD(fd);
    return true;
}

static void owner_ended(struct watch *watch)
{
    task_end(OWNER(watch, task, owner), OWNER_GONE, NULL);
}

static bool watch_owner(struct task *task, int *fd, struct err *err)
{
    if (*fd < 0)
        return true;
    if (!watch_start(&task->owner, *fd, EPOLLIN, owner_ended, err))
        return false;
    task->owner.fd = MOVE_FD(*fd);
    return true;
}

void task_close(struct task *task)
{
    if (task->owner.ready) {
        watch_stop(&task->owner);
        (void)close(task->owner.fd);
    }
    watch_stop(&task->connection);
    fd_drop(&task->listener);
    keeper.descriptors.of_tasks -= task->descriptors;
    task->descriptors = 0;
}

bool task_open(struct task *task, struct err *err)
{
    struct descriptors *used = &keeper.descriptors;
    size_t needed = descriptors_per_task(task->facts.owner_pid != 0);
    AUTO_CLOSE int owner = -1;

    if (!open_owner(task, &owner, err) || !descriptors_check_tasks(used, needed, err))
        return false;
    AUTO_FREE char *path = text_format("%s/broker.sock", task->dir);
    /* Open to all, since the gateway goes by the peer's uid. */
    if (!watch_owner(task, &owner, err) || !unix_listen(path, 0666, &task->listener, err) ||
        !keeper.hooks->task_opened(task, err)) {
        task_close(task);
        return false;
    }
    task->descriptors = needed;
    used->of_tasks += needed;
    return true;
}

void task_park(struct task *task)
{
    list_append(&keeper.parked, &task->parking);
}

bool tasks_check_unparked(struct err *err)
{
    if (!list_linked(&keeper.parked))
        return true;
    *err = keeper.why_parked;
    return err_prefix(err, "%zu of the %zu tasks are kept, but cannot be served yet",
                      list_length(&keeper.parked), keeper.task_count);
}

/* Ending a task takes its subtasks out of the list too, so each is taken from the front. */
static void try_parked(bool attached)
{
    struct list tried = {0};
    struct err err;

    while (list_linked(&keeper.parked)) {
        struct task *task = OWNER(keeper.parked.next, task, parking);

        list_remove(&task->parking);
        if ((task->facts.owner_pid != 0) != attached) {
            list_append(&tried, &task->parking);
        } else if (task_open(task, &err)) {
            continue;
        } else if (err.code == ERR_CONFLICT) {
            task_end(task, err.message, NULL);
        } else {
            keeper.why_parked = err;
            list_append(&tried, &task->parking);
        }
    }
    if (list_linked(&tried))
        list_append(&tried, &keeper.parked);
    list_remove(&tried);
}

static void unpark_due(UNUSED struct timer *timer)
{
    tasks_unpark();
    if (!list_linked(&keeper.parked))
        log_event(LOG_LEVEL_INFO, "tasks.unparked", NULL);
}

void tasks_unpark(void)
{
    /* Attached tasks first: each of those surely has an agent at work. */
    try_parked(true);
    try_parked(false);
    if (list_linked(&keeper.parked))
        timer_after(&keeper.unpark, UNPARK_MS, unpark_due);
}
