#include "base/signals.h"

#include <sys/signalfd.h>

bool signals_catch(const int *list, sigset_t *before, int *fd, struct err *err)
{
    sigset_t set;

    (void)sigemptyset(&set);
    for (; *list; list++)
        (void)sigaddset(&set, *list);
    /* An inherited SIG_IGN would make the kernel discard a child's status. */
    (void)signal(SIGCHLD, SIG_DFL);
    (void)sigprocmask(SIG_BLOCK, &set, before);
    *fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return *fd >= 0 || err_errno(err, "cannot receive signals");
}
