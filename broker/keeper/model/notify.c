#include "broker/keeper/model/notify.h"

#include "base/file.h"
#include "broker/keeper/model/approval.h"
#include "broker/keeper/system/process.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NOTIFY_LIFE_MS = 30 * SECOND_MS, NOTICES_PER_SECOND = 1, NOTICES_BURST = 2 * APPROVALS_MAX };

/* An agent can raise and drop approvals in a loop, and each would start a process. The budget is
 * its own task's, so that it cannot silence the others. */
static bool within_budget(struct task *task, struct err *err)
{
    return bucket_take(&task_root(task)->limiter.notices, NOTICES_PER_SECOND, NOTICES_BURST, 1) ||
           err_set(err, ERR_LIMIT, "see `chit approval list`",
                   "the task %s raises more than %d approval a second", task->id,
                   NOTICES_PER_SECOND);
}

static bool run_command(const json_t *command, const json_t *view, struct err *err)
{
    AUTO_FREE char **argv = xcalloc(json_array_size(command) + 1, sizeof *argv);
    /* A file, not a pipe, so that a command that never reads cannot hold the keeper up. */
    AUTO_CLOSE int input = memfd_create("approval", MFD_CLOEXEC);
    AUTO(buf) line = {0};
    struct child *child = NULL;

    if (input < 0)
        return err_errno(err, "cannot make the notify command's input");
    for (size_t i = 0; i < json_array_size(command); i++)
        argv[i] = (char *)json_string_value(json_array_get(command, i));
    buf_add_json(&line, view);
    buf_add_char(&line, '\n');

    const int fds[] = {input, -1, -1};
    if (!fd_write_all(input, line.data, line.len, err) ||
        (lseek(input, 0, SEEK_SET) < 0 && !err_errno(err, "cannot rewind")) ||
        !child_start(argv, environ, fds, COUNT(fds), &child, err))
        return false;
    child_release(child, NOTIFY_LIFE_MS);
    return true;
}

void notify(struct task *task, const json_t *view)
{
    const json_t *command = json_object_get(keeper.settings.config, "notify_command");
    struct err err;

    if (json_array_size(command) &&
        (!within_budget(task, &err) || !run_command(command, view, &err)))
        log_error("notify.failed", &err);
}
