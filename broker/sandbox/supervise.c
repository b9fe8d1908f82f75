#include "broker/sandbox/supervise.h"

#include "base/clock.h"
#include "base/signals.h"

#include <errno.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SHIELD_CHECK_MS = 100,
    GRACE_MS = 5 * SECOND_MS, /* between SIGTERM and SIGKILL at the deadline */
    STATUS_SIGNAL = 128,
};

struct supervisor {
    const struct supervision *job;
    int signals;
    sigset_t original_mask;
    pid_t bwrap; /* 0 once it has been reaped */
    pid_t init;  /* 0 until the shim has started */
    int64_t check_at;
    struct sandbox_outcome outcome;
};

/* Ending the first process ends its pid namespace, and only then does bubblewrap return. */
static void kill_sandbox(const struct supervisor *supervisor)
{
    (void)shutdown(supervisor->job->control, SHUT_WR);
    (void)kill(supervisor->init ? supervisor->init : supervisor->bwrap, SIGKILL);
}

static void supervisor_drop(struct supervisor *supervisor)
{
    if (supervisor->bwrap > 0) {
        kill_sandbox(supervisor);
        (void)TEMP_FAILURE_RETRY(waitpid(supervisor->bwrap, NULL, 0));
    }
    fd_drop(&supervisor->signals);
    (void)sigprocmask(SIG_SETMASK, &supervisor->original_mask, NULL);
}

static bool catch_signals(struct supervisor *supervisor, struct err *err)
{
    static const int caught[] = {SIGCHLD, SIGWINCH, SIGHUP,  SIGINT, SIGQUIT,
                                 SIGTERM, SIGUSR1,  SIGUSR2, 0};

    return signals_catch(caught, &supervisor->original_mask, &supervisor->signals, err);
}

static bool start(struct supervisor *supervisor, struct err *err)
{
    const struct supervision *job = supervisor->job;

    supervisor->bwrap = fork();
    if (supervisor->bwrap != 0)
        return supervisor->bwrap > 0 || err_errno(err, "cannot start bubblewrap");
    (void)sigprocmask(SIG_SETMASK, &supervisor->original_mask, NULL);
    /* Outside the user's session, bubblewrap does not die of a Ctrl-C meant for the command. */
    if (setsid() >= 0 && terminal_enter(job->terminal) &&
        (job->cgroup < 0 || write(job->cgroup, "0", 1) == 1))
        invocation_exec(job->invocation);
    err_errno(err, "cannot start bubblewrap");
    _exit(err_report(err));
}

static void send_signal(const struct supervisor *supervisor, int number)
{
    (void)send(supervisor->job->control, &(uint8_t){(uint8_t)number}, 1,
               MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* The shim sends one byte when it starts, and the kernel attaches its pid, as this namespace knows
 * it. */
static void learn_init_pid(struct supervisor *supervisor)
{
    _Alignas(struct cmsghdr) char attached[CMSG_SPACE(sizeof(struct ucred))];
    struct iovec byte = {&(char){0}, 1};
    struct msghdr message = {.msg_iov = &byte,
                             .msg_iovlen = 1,
                             .msg_control = attached,
                             .msg_controllen = sizeof attached};
    struct ucred sender;

    if (supervisor->init || recvmsg(supervisor->job->control, &message, MSG_DONTWAIT) != 1)
        return;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_type != SCM_CREDENTIALS)
        return;
    memcpy(&sender, CMSG_DATA(header), sizeof sender);
    supervisor->init = sender.pid;
}

static void attend_signals(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;
    int status;

    while (read(supervisor->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGWINCH)
            terminal_resize(supervisor->job->terminal);
        else if (info.ssi_signo != SIGCHLD)
            send_signal(supervisor, (int)info.ssi_signo);
    }
    if (waitpid(supervisor->bwrap, &status, WNOHANG) <= 0)
        return;
    supervisor->bwrap = 0;
    supervisor->outcome.status =
        WIFSIGNALED(status) ? STATUS_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
}

static bool run_timers(struct supervisor *supervisor, struct err *err)
{
    const int64_t now = clock_boot();

    if (now >= supervisor->job->deadline && !supervisor->outcome.timed_out) {
        supervisor->outcome.timed_out = true;
        send_signal(supervisor, SIGTERM);
    }
    if (now >= supervisor->job->deadline + GRACE_MS)
        kill_sandbox(supervisor);
    if (now < supervisor->check_at || !supervisor->init)
        return true;
    supervisor->check_at = now + SHIELD_CHECK_MS;
    return shield_restore(supervisor->job->shield, supervisor->init, err);
}

static bool wait_for_end(struct supervisor *supervisor, struct err *err)
{
    struct pollfd polls[1 + TERMINAL_POLLS] = {{supervisor->signals, POLLIN}};

    while (supervisor->bwrap) {
        if (!run_timers(supervisor, err))
            return false;
        terminal_polls(supervisor->job->terminal, polls + 1);
        if (TEMP_FAILURE_RETRY(poll(polls, COUNT(polls), SHIELD_CHECK_MS)) < 0)
            return err_errno(err, "cannot wait for the sandbox");
        terminal_relay(supervisor->job->terminal, polls + 1);
        attend_signals(supervisor);
        learn_init_pid(supervisor);
    }
    return true;
}

bool supervise(const struct supervision *job, struct sandbox_outcome *out, struct err *err)
{
    AUTO(supervisor) supervisor = {.job = job, .signals = -1};

    if (!catch_signals(&supervisor, err) || !start(&supervisor, err))
        return false;
    invocation_drop(job->invocation);
    if (!wait_for_end(&supervisor, err))
        return false;
    /* The task's directory goes at the deadline, perhaps before bubblewrap could mount it. */
    if (!supervisor.init && clock_boot() >= job->deadline)
        supervisor.outcome.timed_out = true;
    if (!supervisor.init && !supervisor.outcome.timed_out)
        return err_set(err, ERR_UNSUPPORTED, "see the message above, and run chit doctor",
                       "the sandbox could not be set up");
    if (supervisor.outcome.timed_out)
        supervisor.outcome.status = STATUS_TIMED_OUT;
    *out = supervisor.outcome;
    return true;
}
