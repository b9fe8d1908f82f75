#include "shim/exec.h"

#include "base/json.h"
#include "base/loop.h"
#include "base/text.h"
#include "shim/child.h"
#include "shim/commands.h"
#include "shim/forward.h"
#include "shim/handover.h"
#include "shim/listen.h"
#include "shim/own_task.h"
#include "shim/tools.h"

#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>

/* After the fork, so that the command keeps the limit that it would have had. */
static void allow_many_connections(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return;
    files.rlim_cur = files.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &files);
}

struct running_command {
    struct command_process child;
    struct watch signals, control;
    bool run_has_gone;
};

static void on_signal(struct watch *watch)
{
    child_attend(&OWNER(watch, running_command, signals)->child);
}

/* A signal from `chit run` goes to the whole process group, as it would from a terminal. */
static void on_control(struct watch *watch)
{
    uint8_t number;
    ssize_t got = recv(watch->fd, &number, 1, MSG_DONTWAIT);

    if (got > 0)
        (void)kill(0, number);
    else if (got == 0 || errno != EAGAIN)
        OWNER(watch, running_command, control)->run_has_gone = true;
}

/* A process does this once. What it runs is static, since the loop keeps pointers to the watches.
 */
static bool supervise(const struct exec_plan *plan, int listener, int *status, struct err *err)
{
    static struct running_command running = {.child.signals = -1};
    struct command_process *child = &running.child;
    bool ok = child_prepare(child, err) && child_start(child, plan->command, err) &&
              loop_open(err) && forward_start(listener, err) &&
              watch_start(&running.signals, child->signals, EPOLLIN, on_signal, err) &&
              (plan->control < 0 ||
               watch_start(&running.control, plan->control, EPOLLIN, on_control, err));

    allow_many_connections();
    while (ok && !child->ended) {
        loop_turn();
        if (running.run_has_gone)
            ok = err_set(err, ERR_UNAVAILABLE, "", "chit run has gone, so the sandbox ends");
    }
    *status = child->status;
    command_process_drop(child);
    return ok;
}

/* A running command's variables cannot change, so what it may ask for is set up now as well. */
static bool fetch_grants(json_t **out, struct err *err)
{
    json_auto_t *listing = NULL;

    if (!task_call("GET", "/v1/grants", NULL, &listing, err))
        return false;
    json_t *grants = json_object_get(listing, "grants");
    json_array_extend(grants, json_object_get(listing, "askable"));
    *out = json_incref(grants);
    return true;
}

bool exec_command(const struct exec_plan *plan, int *status, struct err *err)
{
    json_auto_t *fetched = NULL;
    AUTO_CLOSE int listener = -1;
    char proxy[sizeof "http://127.0.0.1:65535"];
    unsigned port;

    if (!listen_on_loopback(plan->shared_network, &listener, &port, err) ||
        (!plan->grants && !fetch_grants(&fetched, err)))
        return false;
    (void)snprintf(proxy, sizeof proxy, "http://127.0.0.1:%hu", (unsigned short)port);
    const struct tools tools = {
        .grants = plan->grants ? plan->grants : fetched,
        .scratch = plan->scratch,
        .proxy = proxy,
        .shared_network = plan->shared_network,
    };
    return tools_set_up(&tools, err) && supervise(plan, listener, status, err);
}

static bool run_exec(struct args *args, struct err *err)
{
    const char *descriptor = args_value(args, "handover");
    AUTO(handover) handover = {.control = -1};
    AUTO(scratch) scratch = {0};

    if (descriptor && !handover_accept(descriptor, &handover, err))
        return false;
    scratch_open(&scratch);
    const struct exec_plan plan = {
        .command = args->operands,
        .grants = json_object_get(handover.document, "grants"),
        .scratch = &scratch,
        .shared_network = args_has(args, "shared-network"),
        .control = handover.control,
    };
    return exec_command(&plan, &args->status, err);
}

const struct command exec_commands[] = {
    {
        .name = "exec",
        .operands = "COMMAND...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Run a command with its tools pointed at the broker",
        .details = "It forwards a loopback port to the task's socket, and sets the variables that "
                   "git, curl, Python, pip, npm, Node.js, Go, cargo, gh, aws and kubectl read. The "
                   "exit status is the command's.\n\n"
                   "Whoever reaches the port can use the task's grants, so a network namespace "
                   "with more than loopback is refused without --shared-network. With it, the "
                   "hosts of direct grants are reached without the proxy.",
        .flags =
            (const struct flag[]){
                {"shared-network", NULL, "accept a network that has more than loopback"},
                {"handover", "FD", "for `chit run`: take grants, variables and limits from FD"},
                {0},
            },
        .runs_command = true,
        .run = run_exec,
    },
    {0},
};
