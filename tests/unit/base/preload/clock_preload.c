/* With LD_PRELOAD, sets the wall clock back a day while the file that CLOCK_BACK names exists. */
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { DAY = 24 * 60 * 60 };

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int clock_gettime(clockid_t id, struct timespec *now)
{
    const char *flag = getenv("CLOCK_BACK");
    int saved = errno;

    if (syscall(SYS_clock_gettime, id, now) != 0)
        return -1;
    if (id == CLOCK_REALTIME && flag && access(flag, F_OK) == 0)
        now->tv_sec -= DAY;
    errno = saved;
    return 0;
}
