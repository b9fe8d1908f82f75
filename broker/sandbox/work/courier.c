#include "broker/sandbox/work/courier.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "broker/sandbox/git/adopt.h"
#include "broker/sandbox/git/git_sync.h"
#include "broker/sandbox/tree.h"
#include "broker/sandbox/work/admit.h"
#include "broker/sandbox/work/chronicle.h"
#include "broker/sandbox/work/gather.h"
#include "broker/sandbox/work/shelf.h"
#include "broker/sandbox/work/stand_ins.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUND_MS = 500, NEWS_MAX = 64 << 10, HEARTBEAT_MARGIN_MS = 5 * SECOND_MS };

/* In this order no git on the host meets the agent's submodules before they have been checked. */
static void finish_in_place(struct work *work)
{
    struct mirrors *mirrors = &work->mirrors;

    stand_ins_move_submodules(work);
    gather_files(work);
    stand_ins_gather(work);
    admit_git_files(work);
    adopt_mention_others(mirrors);
    work->stranded |= !sync_carry(mirrors, CARRY_FINAL, NULL);
    admit_tracked_files(work);
    sync_tidy(mirrors);
}

static void finish(struct work *work)
{
    held_restore(&work->held, work->dir, &work->notes);
    work->stranded = !sync_read_ends(&work->mirrors);
    if (work->layer)
        gather_files(work);
    else
        finish_in_place(work);
    chronicle_write(work);
    work->ended = MIN(work->ended, clock_wall());
    work->stage = WORK_GATHERED;
    shelf_put_away(work);
}

void courier_catch_up(struct work *work)
{
    struct stat info;

    work->ended =
        fstat(work->lock, &info) == 0 ? tree_changed_at(&info) + HEARTBEAT_MARGIN_MS : clock_wall();
    texts_note(&work->notes, "chit was stopped before the end of this run. A file that was deleted "
                             "since then is listed as the agent's doing");
    finish(work);
}

/* A descriptor that can be read once every process of the sandbox has gone; or -1 if none is left.
 * The first one of a pid namespace is the last to end. */
static int open_sandbox(int news)
{
    json_auto_t *info = NULL;
    AUTO(buf) text = {0};

    if (!fd_read_all(news, NEWS_MAX, &text, IGNORE_ERR) ||
        !json_parse(buf_reader(&text), &info, IGNORE_ERR))
        return -1;
    return (int)syscall(SYS_pidfd_open, (pid_t)json_get_integer(info, "child-pid"), 0);
}

/* A round that takes long is followed by a pause as long, so that the agent keeps the machine. */
static void accompany(struct work *work, int sandbox)
{
    work->mirrors.tools.interrupt = sandbox;
    for (int64_t pause = ROUND_MS; poll(&(struct pollfd){sandbox, POLLIN}, 1, (int)pause) <= 0;) {
        const int64_t began = clock_boot();

        /* The directory's time tells courier_catch_up until when the run went on. */
        (void)futimens(work->lock, NULL);
        held_restore(&work->held, work->dir, &work->notes);
        if (!work->layer)
            sync_live(&work->mirrors);
        pause = MIN(MAX(clock_boot() - began, ROUND_MS), HEARTBEAT_MARGIN_MS / 2);
    }
    work->mirrors.tools.interrupt = 0;
}

/* Whoever reads the output of `chit run` must see it end when `chit run` does. */
static bool detach(void)
{
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    return setsid() >= 0 && chdir("/") == 0 && dup2(nothing, STDIN_FILENO) >= 0 &&
           dup2(nothing, STDOUT_FILENO) >= 0 && dup2(nothing, STDERR_FILENO) >= 0;
}

_Noreturn static void serve(struct work *work, int news, int ready)
{
    /* At a logout or a shutdown the sandbox ends too, and the work is still to be gathered. */
    (void)signal(SIGTERM, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN);
    /* Both open the host's git directories, before the agent can rename one. */
    held_restore(&work->held, work->dir, &work->notes);
    for (size_t i = 0; i < work->mirrors.all.count; i++)
        (void)mirror_host(&work->mirrors, work->mirrors.all.at[i]);
    if (!detach() || write(ready, "", 1) != 1)
        _exit(EXIT_FAILURE);
    const int sandbox = open_sandbox(news);
    if (sandbox >= 0)
        accompany(work, sandbox);
    (void)!tree_write(work->dir, SHELF_ENDED, reader_of_text(""), IGNORE_ERR);
    work->ended = INT64_MAX;
    finish(work);
    _exit(EXIT_SUCCESS);
}

bool courier_start(struct work *work, struct courier *out, struct err *err)
{
    int news[2], ready[2];

    if (pipe2(news, O_CLOEXEC) < 0)
        return err_errno(err, "cannot make a pipe");
    AUTO_CLOSE int heard = news[0], told = news[1];
    if (pipe2(ready, O_CLOEXEC) < 0)
        return err_errno(err, "cannot make a pipe");
    AUTO_CLOSE int awaited = ready[0], announced = ready[1];
    (void)signal(SIGCHLD, SIG_DFL);
    (void)fflush(NULL);
    out->pid = fork();
    if (out->pid == 0) {
        fd_drop(&told);
        serve(work, heard, announced);
    }
    fd_drop(&announced);
    if (out->pid < 0 || TEMP_FAILURE_RETRY(read(awaited, &(char){0}, 1)) != 1)
        return err_errno(err, "cannot start a process to carry the work over");
    fd_drop(&work->lock);
    out->news = MOVE_FD(told);
    return true;
}

void courier_drop(struct courier *courier)
{
    fd_drop(&courier->news);
    if (courier->pid > 0)
        (void)TEMP_FAILURE_RETRY(waitpid(courier->pid, NULL, 0));
    courier->pid = 0;
}
