/* Linked into every program of a coverage build, and into no other.
 *
 * gcov writes its counts at exit, which a confined gateway may not do and a killed process never
 * reaches. So all processes of one program count straight into one shared file, mapped before main.
 * Started with CHIT_COVERAGE_DUMP set, a program only turns that file into gcov's own. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

extern char counters_start[], counters_end[];

void __gcov_dump(void);
void __wrap___gcov_exit(void);

void __wrap___gcov_exit(void)
{
}

static int open_counts(void)
{
    char program[PATH_MAX] = "", path[2 * PATH_MAX];

    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return -1;
    snprintf(path, sizeof path, COUNTS_DIR "%s.counts", strrchr(program, '/'));
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
}

/* A process that cannot reach the file, in a sandbox or as another user, goes uncounted. */
static void share_counters(void)
{
    off_t size = counters_end - counters_start;
    struct stat file;
    int fd = open_counts();

    if (fd < 0)
        return;
    bool sized = fstat(fd, &file) == 0 && (file.st_size == size || ftruncate(fd, size) == 0);
    if (sized && mmap(counters_start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                      0) == MAP_FAILED)
        abort();
    close(fd);
}

/* Runs after gcov's own constructors, which have priority 101 or less. */
__attribute__((constructor(102))) static void start_counting(void)
{
    share_counters();
    errno = 0;
    if (getenv("CHIT_COVERAGE_DUMP")) {
        __gcov_dump();
        _exit(0);
    }
}
