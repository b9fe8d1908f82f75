#include "broker/sandbox/supervise.h"

#include "base/clock.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATROL_MS = 100,
    GRACE_MS = 5 * SECOND_MS, /* between SIGTERM and SIGKILL at the deadline */
    STATUS_SIGNAL = 128,
};

struct watch {
    const struct supervision *job;
    int signals;
    sigset_t original_mask;
    pid_t bwrap; /* 0 once it has been reaped */
    pid_t init;  /* 0 until the shim has started */
    int64_t patrol_at;
    struct sandbox_outcome outcome;
};

/* Ending the first process ends its pid namespace, and only then does bubblewrap return. */
static void kill_sandbox(const struct watch *watch)
{
    (void)shutdown(watch->job->control, SHUT_WR);
    (void)kill(watch->init ? watch->init : watch->bwrap, SIGKILL);
}

static void watch_drop(struct watch *watch)
{
    if (watch->bwrap > 0) {
        kill_sandbox(watch);
        (void)TEMP_FAILURE_RETRY(waitpid(watch->bwrap, NULL, 0));
    }
    fd_drop(&watch->signals);
    (void)sigprocmask(SIG_SETMASK, &watch->original_mask, NULL);
}

static bool catch_signals(struct watch *watch, struct err *err)
{
    static const int caught[] = {SIGCHLD, SIGWINCH, SIGHUP,  SIGINT,
                                 SIGQUIT, SIGTERM,  SIGUSR1, SIGUSR2};
    sigset_t mask;

    (void)sigemptyset(&mask);
    for (size_t i = 0; i < COUNT(caught); i++)
        (void)sigaddset(&mask, caught[i]);
    (void)signal(SIGCHLD, SIG_DFL);
    (void)sigprocmask(SIG_BLOCK, &mask, &watch->original_mask);
    watch->signals = signalfd(-1, &mask, SFD_CLOEXEC | SFD_NONBLOCK);
    return watch->signals >= 0 || err_errno(err, "cannot receive signals");
}

static bool start(struct watch *watch, struct err *err)
{
    const struct supervision *job = watch->job;

    watch->bwrap = fork();
    if (watch->bwrap != 0)
        return watch->bwrap > 0 || err_errno(err, "cannot start bubblewrap");
    (void)sigprocmask(SIG_SETMASK, &watch->original_mask, NULL);
    /* Outside the user's session, bubblewrap does not die of a Ctrl-C meant for the command. */
    if (setsid() >= 0 && terminal_enter(job->terminal) &&
        (job->cgroup < 0 || write(job->cgroup, "0", 1) == 1))
        invocation_exec(job->invocation);
    err_errno(err, "cannot start bubblewrap");
    _exit(err_report(err));
}

static void send_signal(const struct watch *watch, int number)
{
    (void)send(watch->job->control, &(uint8_t){(uint8_t)number}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* The kernel attaches the sender's pid, as this namespace knows it. */
static void hear_greeting(struct watch *watch)
{
    _Alignas(struct cmsghdr) char attached[CMSG_SPACE(sizeof(struct ucred))];
    struct iovec byte = {&(char){0}, 1};
    struct msghdr message = {.msg_iov = &byte,
                             .msg_iovlen = 1,
                             .msg_control = attached,
                             .msg_controllen = sizeof attached};
    struct ucred sender;

    if (watch->init || recvmsg(watch->job->control, &message, MSG_DONTWAIT) != 1)
        return;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_type != SCM_CREDENTIALS)
        return;
    memcpy(&sender, CMSG_DATA(header), sizeof sender);
    watch->init = sender.pid;
}

static void attend_signals(struct watch *watch)
{
    struct signalfd_siginfo info;
    int status;

    while (read(watch->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGWINCH)
            terminal_resize(watch->job->terminal);
        else if (info.ssi_signo != SIGCHLD)
            send_signal(watch, (int)info.ssi_signo);
    }
    if (waitpid(watch->bwrap, &status, WNOHANG) <= 0)
        return;
    watch->bwrap = 0;
    watch->outcome.status =
        WIFSIGNALED(status) ? STATUS_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
}

static bool keep_time(struct watch *watch, struct err *err)
{
    const int64_t now = clock_boot();

    if (now >= watch->job->deadline && !watch->outcome.timed_out) {
        watch->outcome.timed_out = true;
        send_signal(watch, SIGTERM);
    }
    if (now >= watch->job->deadline + GRACE_MS)
        kill_sandbox(watch);
    if (now < watch->patrol_at || !watch->init)
        return true;
    watch->patrol_at = now + PATROL_MS;
    return shield_patrol(watch->job->shield, watch->init, err);
}

static bool wait_for_end(struct watch *watch, struct err *err)
{
    struct pollfd polls[1 + TERMINAL_POLLS] = {{watch->signals, POLLIN}};

    while (watch->bwrap) {
        if (!keep_time(watch, err))
            return false;
        terminal_polls(watch->job->terminal, polls + 1);
        if (TEMP_FAILURE_RETRY(poll(polls, COUNT(polls), PATROL_MS)) < 0)
            return err_errno(err, "cannot wait for the sandbox");
        terminal_relay(watch->job->terminal, polls + 1);
        attend_signals(watch);
        hear_greeting(watch);
    }
    return true;
}

bool supervise(const struct supervision *job, struct sandbox_outcome *out, struct err *err)
{
    AUTO(watch) watch = {.job = job, .signals = -1};

    if (!catch_signals(&watch, err) || !start(&watch, err))
        return false;
    invocation_drop(job->invocation);
    if (!wait_for_end(&watch, err))
        return false;
    /* The task's directory goes at the deadline, perhaps before bubblewrap could mount it. */
    if (!watch.init && clock_boot() >= job->deadline)
        watch.outcome.timed_out = true;
    if (!watch.init && !watch.outcome.timed_out)
        return err_set(err, ERR_UNSUPPORTED, "see the message above, and run chit doctor",
                       "the sandbox could not be set up");
    if (watch.outcome.timed_out)
        watch.outcome.status = STATUS_TIMED_OUT;
    *out = watch.outcome;
    return true;
}
