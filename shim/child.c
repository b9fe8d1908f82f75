#include "shim/child.h"

#include "base/signals.h"
#include "base/text.h"

#include <errno.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127, STATUS_SIGNAL = 128 };

bool command_process_prepare(struct command_process *child, struct err *err)
{
    static const int handled[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, 0};

    return signals_catch(handled, &child->original_mask, &child->signals, err);
}

void command_process_drop(struct command_process *child)
{
    if (child->pid > 0 && !child->ended)
        (void)kill(child->pid, SIGKILL);
    fd_drop(&child->signals);
}

static bool command_exists(const char *name)
{
    struct reader dirs = reader_of_text(getenv("PATH"));

    if (!*name || strchr(name, '/'))
        return access(name, F_OK) == 0;
    for (struct reader dir; reader_field(&dirs, ':', &dir);) {
        AUTO_FREE char *file = text_format("%.*s/%s", (int)dir.left, (const char *)dir.at, name);
        if (access(file, F_OK) == 0)
            return true;
    }
    return false;
}

/* Explains a failed exec, and returns the status that a shell would give. */
static int report_failure(const char *name, struct err *err)
{
    const bool missing = errno == ENOENT;

    if (!missing)
        err_errno(err, "cannot run %s", name);
    else if (command_exists(name))
        err_set(err, ERR_NOT_FOUND, "see what its #! line names, or what ldd says of it",
                "%s: its interpreter was not found in the sandbox", name);
    else
        err_set(err, ERR_NOT_FOUND, "", "%s: command not found in the sandbox", name);
    (void)err_report(err);
    return missing ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}

bool command_process_start(struct command_process *child, char **command, struct err *err)
{
    if (!command_process_prepare(child, err))
        return false;
    child->pid = fork();
    if (child->pid != 0)
        return child->pid > 0 || err_errno(err, "cannot start %s", command[0]);
    (void)signal(SIGPIPE, SIG_DFL);
    (void)sigprocmask(SIG_SETMASK, &child->original_mask, NULL);
    execvp(command[0], command);
    _exit(report_failure(command[0], err));
}

static void reap(struct command_process *child)
{
    /* Some programs answer Ctrl-Z by stopping themselves. Where this process leads the terminal's
     * session, there is no shell to resume them, and the terminal would hang. */
    const int stops = tcgetsid(STDIN_FILENO) == getpid() ? WUNTRACED : 0;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | stops)) > 0;) {
        if (pid != child->pid)
            continue;
        if (WIFSTOPPED(status)) {
            (void)kill(0, SIGCONT);
            continue;
        }
        child->ended = true;
        child->status =
            WIFSIGNALED(status) ? STATUS_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
    }
}

void command_process_attend(struct command_process *child)
{
    struct signalfd_siginfo info;

    while (read(child->signals, &info, sizeof info) == sizeof info) {
        /* The terminal sends Ctrl-C to the whole group, so the child has had it already. */
        bool from_keyboard = info.ssi_code == SI_KERNEL && info.ssi_signo != SIGHUP;

        if (info.ssi_signo == SIGCHLD)
            reap(child);
        else if (!from_keyboard && !child->ended && info.ssi_pid != (uint32_t)getpid())
            (void)kill(child->pid, (int)info.ssi_signo);
    }
}
