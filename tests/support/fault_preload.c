/* With LD_PRELOAD, puts the failing VFS under a real keeper. The test steers it through the file
 * that FAULT_PLAN names, which holds a struct fault_plan. */
#include "tests/support/fault_vfs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

__attribute__((constructor)) static void install(void)
{
    const char *path = getenv("FAULT_PLAN");

    if (!path || strcmp(program_invocation_short_name, "chit-keeper") != 0)
        return;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    struct fault_plan *plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (plan == MAP_FAILED)
        abort();
    (void)close(fd);
    (void)unsetenv("LD_PRELOAD");
    fault_vfs_install(plan, false);
}
