#include "base/base.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* Otherwise a socket or the store would take a closed number, and get what is printed. Standard
 * output is opened for reading, so that data written to it still fails. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)!open("/dev/null", fd == STDERR_FILENO ? O_WRONLY : O_RDONLY);
}

void base_init(void)
{
    fill_standard_descriptors();
    if (sodium_init() < 0) {
        (void)fputs("chit: cannot start libsodium; check that getrandom works here\n", stderr);
        exit(1);
    }
    /* Credentials pass through JSON values, and jansson copies strings freely. */
    json_set_alloc_funcs(xmalloc, wipe_free);
    json_object_seed(randombytes_random() | 1);
    (void)signal(SIGPIPE, SIG_IGN);
}

bool base_forbid_dumps(void)
{
    return setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0;
}

void free_drop(void *slot)
{
    free(MOVE(*(void **)slot));
}

void wipe_drop(void *slot)
{
    wipe_free(MOVE(*(void **)slot));
}

void fd_drop(int *slot)
{
    int saved = errno;

    if (*slot >= 0)
        (void)close(MOVE_FD(*slot));
    errno = saved;
}
