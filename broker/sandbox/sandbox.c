#include "broker/sandbox/sandbox.h"

#include "base/json.h"
#include "broker/sandbox/cgroup.h"
#include "broker/sandbox/environment.h"
#include "broker/sandbox/layer.h"
#include "broker/sandbox/repository.h"
#include "broker/sandbox/run_limits.h"
#include "broker/sandbox/seccomp.h"
#include "broker/sandbox/supervise.h"
#include "broker/sandbox/system.h"
#include "broker/settings/installed.h"

#include <sys/socket.h>
#include <unistd.h>

struct sandbox {
    const struct sandbox_options *options;
    struct layout layout;
    struct shield shield;
    struct cgroup cgroup;
    json_t *variables;
    char *bwrap;
};

/* If chit is installed or built below a writable mount, it would run the agent's code outside. */
static bool shield_programs(struct shield *shield, struct err *err)
{
    static const char *const names[] = {"chit", "chit-keeper", "chit-gateway", "chit-shim"};
    struct err absent;

    for (size_t i = 0; i < COUNT(names) && !shield->overlay; i++) {
        AUTO_FREE char *path = NULL;

        if (settings_find_program(names[i], &path, &absent) &&
            layout_lets_write(shield->layout, path) && !shield_path(shield, path, NULL, err))
            return false;
    }
    return true;
}

bool sandbox_open(const struct sandbox_options *options, struct sandbox **out, struct err *err)
{
    AUTO(sandbox) *sandbox = NEW(sandbox);
    struct layout *layout = &sandbox->layout;

    *sandbox = (struct sandbox){.options = options, .shield = {layout, options->overlay}};
    if (!layout_open(layout, options->privacy, err))
        return false;
    for (size_t i = 0; i < json_array_size(options->mounts); i++)
        if (!layout_choose_text(layout, json_string_value(json_array_get(options->mounts, i)), err))
            return false;
    if (!shield_programs(&sandbox->shield, err) ||
        !repositories_add(&sandbox->shield, options->writable_git, err) ||
        !bwrap_find(layout, &sandbox->bwrap, err) ||
        !environment_build(layout, options->variables, &sandbox->variables, err))
        return false;
    if (!limits_apply(options, &sandbox->cgroup, err))
        return false;
    *out = MOVE(sandbox);
    return true;
}

void sandbox_drop(struct sandbox **slot)
{
    struct sandbox *sandbox = MOVE(*slot);

    if (!sandbox)
        return;
    free(sandbox->shield.checked.at);
    arena_drop(&sandbox->layout.arena);
    cgroup_drop(&sandbox->cgroup);
    json_decref(sandbox->variables);
    free(sandbox->bwrap);
    free(sandbox);
}

/* shim/handover.h describes the document. */
static void add_shim(const struct sandbox *sandbox, const struct sandbox_task *task, int control,
                     struct invocation *invocation)
{
    const int terminal = isatty(STDIN_FILENO)    ? STDIN_FILENO
                         : isatty(STDOUT_FILENO) ? STDOUT_FILENO
                         : isatty(STDERR_FILENO) ? STDERR_FILENO
                                                 : -1;
    json_auto_t *handover =
        json_pack("{s:O*, s:O, s:I, s:I, s:i, s:o*}", "grants", task->grants, "env",
                  sandbox->variables, "memory", (json_int_t)sandbox->options->memory, "processes",
                  (json_int_t)sandbox->options->processes, "control", control, "terminal",
                  terminal >= 0 ? json_integer(terminal) : NULL);
    AUTO(buf) text = {0};

    ARRAY_ADD(&invocation->fds, control);
    json_object_set_new(sandbox->variables, "CHIT_TASK", json_string(task->id));
    buf_add_json(&text, handover);
    invocation_add(invocation, "--", TASK_MOUNT "/chit-shim", "exec", NULL);
    invocation_add_text(invocation, "--handover", buf_text(&text));
    invocation_add(invocation, "--", NULL);
    for (char **word = sandbox->options->command; *word; word++)
        invocation_add(invocation, *word, NULL);
}

static bool launch(struct sandbox *sandbox, const struct sandbox_task *task,
                   struct sandbox_outcome *out, struct err *err)
{
    AUTO(invocation) invocation = {0};
    int filter, ends[2];

    if (!filter_build(&filter, err))
        return false;
    invocation_add(&invocation, sandbox->bwrap, NULL);
    invocation_add_fd(&invocation, "--seccomp", filter);
    invocation_add_layout(&invocation, &sandbox->layout, task->layer, sandbox->options->memory);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return err_errno(err, "cannot make a socket for the sandbox");
    AUTO_CLOSE int control = ends[0];
    (void)setsockopt(control, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    add_shim(sandbox, task, ends[1], &invocation);

    AUTO(terminal) terminal = {.master = -1, .slave = -1};
    const struct supervision job = {
        .invocation = &invocation,
        .terminal = &terminal,
        .shield = &sandbox->shield,
        .cgroup = &sandbox->cgroup,
        .control = control,
        .deadline = task->deadline,
    };
    return invocation_check(&invocation, err) && terminal_open(&terminal, err) &&
           supervise(&job, out, err);
}

bool sandbox_run(struct sandbox *sandbox, const struct sandbox_task *task,
                 struct sandbox_outcome *out, struct err *err)
{
    AUTO_CLOSE int lock = -1;
    struct err trial;

    if (!layout_check(&sandbox->layout, task->privacy, err) ||
        (task->layer && !layer_open(task->layer, &sandbox->layout, sandbox->bwrap, &lock, err)))
        return false;
    layout_add(&sandbox->layout, MOUNT_READ, task->dir, TASK_MOUNT);
    if (task->shim)
        layout_add(&sandbox->layout, MOUNT_READ, task->shim, TASK_MOUNT "/chit-shim");
    bool ran = launch(sandbox, task, out, err);
    /* If an empty sandbox fails too, its hint has the cause. */
    if (!ran && err->code == ERR_UNSUPPORTED && !bwrap_probe(sandbox->bwrap, &trial))
        err_hint(err, "%s", trial.hint);
    if (task->layer)
        layer_close(task->layer, &sandbox->layout);
    return shield_restore(&sandbox->shield, 0, err) && ran;
}

void sandbox_explain_missing(const struct sandbox *sandbox, struct buf *out)
{
    suggest_mounts(&sandbox->layout, sandbox->options->command[0], out);
}
