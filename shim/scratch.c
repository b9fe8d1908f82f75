#include "shim/scratch.h"

#include "base/file.h"
#include "base/text.h"

#include <sys/mman.h>
#include <unistd.h>

void scratch_open(struct scratch *scratch)
{
    const char *parents[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};

    for (size_t i = 0; i < COUNT(parents) && !scratch->dir; i++) {
        if (!parents[i] || parents[i][0] != '/')
            continue;
        /* With a leading dot, it survives an agent that tidies up with a wildcard. */
        AUTO_FREE char *dir = text_format("%s/.chit-XXXXXX", parents[i]);
        if (mkdtemp(dir))
            scratch->dir = MOVE(dir);
    }
}

void scratch_drop(struct scratch *scratch)
{
    AUTO_FREE char *dir = MOVE(scratch->dir);
    struct err err;

    if (dir && !dir_remove(dir, &err))
        (void)err_report(&err);
}

static bool add_in_memory(const char *name, struct reader content, char **path, struct err *err)
{
    AUTO_CLOSE int fd = memfd_create(name, MFD_CLOEXEC);
    char pid[24] = "";

    /* getpid would be wrong where /proc belongs to another pid namespace. */
    if (fd < 0 || readlink("/proc/self", pid, sizeof pid - 1) < 0)
        return err_set(err, ERR_UNAVAILABLE, "mount /proc, or a writable /tmp",
                       "there is nowhere to keep the file %s", name);
    if (!fd_write_all(fd, content.at, content.left, err))
        return false;
    *path = text_format("/proc/%s/fd/%d", pid, MOVE_FD(fd));
    return true;
}

bool scratch_add(const struct scratch *scratch, const char *name, struct reader content,
                 char **path, struct err *err)
{
    if (!scratch->dir)
        return add_in_memory(name, content, path, err);
    *path = text_format("%s/%s", scratch->dir, name);
    return file_create(*path, 0600, content.at, content.left, err);
}
