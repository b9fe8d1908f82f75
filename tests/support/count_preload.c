/* With LD_PRELOAD, counts a keeper's string comparisons into the file that COUNT_FILE names. Every
 * search by an id or a name is made of them, so they measure its work without a clock. */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Only in the keeper's own thread: the others do the work of TLS. */
static _Thread_local uint64_t *count;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int strcmp(const char *a, const char *b)
{
    if (count)
        ++*count;
    while (*a && *a == *b)
        a++, b++;
    return (unsigned char)*a - (unsigned char)*b;
}

__attribute__((constructor)) static void install(void)
{
    const char *path = getenv("COUNT_FILE");

    if (!path || strcmp(program_invocation_short_name, "chit-keeper") != 0)
        return;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (count == MAP_FAILED)
        abort();
    (void)close(fd);
}
