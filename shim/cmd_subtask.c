/* chit-shim subtask. This process owns the subtask, and its child is the first process of the
 * subtask's namespaces. */
#include "base/api.h"
#include "base/json.h"
#include "base/text.h"
#include "shim/child.h"
#include "shim/commands.h"
#include "shim/exec.h"
#include "shim/isolate.h"
#include "shim/own_task.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* They name the parent's grants. Git's settings are kept: the subtask's own come after them. */
static const char *const PARENT_VARIABLES[] = {"AWS_CONFIG_FILE", "KUBECONFIG"};

static bool create(const struct args *args, json_t **out, struct err *err)
{
    const json_t *texts = args_values(args, "grant");
    json_auto_t *request =
        json_pack("{s:[], s:o*, s:o*}", "grants", "ttl", json_text(args_value(args, "ttl")), "name",
                  json_text(args_value(args, "name")));
    json_t *grants = json_object_get(request, "grants");

    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(grants, json_text(json_string_value(json_array_get(texts, i))));
    return task_call("POST", "/v1/subtasks", request, out, err);
}

static bool run_inside(const struct isolation *isolation, const char *id, char **command,
                       int *status, struct err *err)
{
    struct scratch scratch = {0};

    if (!isolation_enter(isolation, &scratch, err))
        return false;
    for (size_t i = 0; i < COUNT(PARENT_VARIABLES); i++)
        (void)unsetenv(PARENT_VARIABLES[i]);
    (void)setenv("CHIT_TASK", id, 1);
    const struct exec_plan plan = {.command = command, .scratch = &scratch, .control = -1};
    return exec_command(&plan, status, err);
}

static bool run_isolated(struct args *args, const json_t *subtask, struct err *err)
{
    const char *id = json_get_string(subtask, "id"), *dir = json_get_string(subtask, "dir");
    const struct isolation isolation = {dir, getuid(), getgid()};
    AUTO(command_process) child = {.signals = -1};

    if (!id || !dir)
        return err_set(err, ERR_INTERNAL, "see the broker's log", "the reply names no subtask");
    if (!child_prepare(&child, err) || !isolation_fork(&child.pid, err))
        return false;
    if (child.pid == 0) {
        int status = 1;

        child_reset_signals(&child);
        _exit(run_inside(&isolation, id, args->operands, &status, err) ? status : err_report(err));
    }
    while (!child.ended) {
        (void)poll(&(struct pollfd){child.signals, POLLIN}, 1, -1);
        child_attend(&child);
    }
    args->status = child.status;
    return true;
}

/* A failure loses nothing: the broker ends a subtask when its caller goes. */
static void end(const char *id)
{
    AUTO_FREE char *target = id ? text_format("/v1/subtasks/%s", id) : NULL;
    AUTO(api_reply) reply = {0};
    struct err err;

    if (target &&
        !api_send_within(API_QUICK_MS, task_paths()->socket, "DELETE", target, NULL, &reply,
                         &err) &&
        err.code != ERR_NOT_FOUND && err.code != ERR_UNAVAILABLE)
        (void)err_report(&err);
}

static bool run_subtask(struct args *args, struct err *err)
{
    json_auto_t *subtask = NULL;

    if (!args_has(args, "grant"))
        return err_set(err, ERR_USAGE, "name some of this task's grants; see `chit-shim grants`",
                       "a subtask needs at least one --grant");
    if (!task_check_alive(err) || !isolation_check(err) || !create(args, &subtask, err))
        return false;
    const bool ran = run_isolated(args, subtask, err);
    end(json_get_string(subtask, "id"));
    return ran;
}

const struct command subtask_commands[] = {
    {
        .name = "subtask",
        .operands = "COMMAND...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Run a command with only some of this task's grants",
        .details = "The command gets its own socket, processes and loopback, and cannot reach this "
                   "task's socket or proxy port. It shares this task's files and counters. If the "
                   "socket or the port cannot be hidden, nothing is run. The exit status is the "
                   "command's.",
        .flags =
            (const struct flag[]){
                {"grant", "GRANT", "pass on this grant: its id, or its template's name", true, 'g'},
                {"ttl", "DURATION", "end the subtask after this long, or with this task if sooner"},
                {"name", "NAME", "a name for lists and records"},
                {0},
            },
        .runs_command = true,
        .run = run_subtask,
    },
    {0},
};
