#include "broker/sandbox/read_only.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/mount.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* The mount is in no namespace once `tree` is closed, so nobody can make it writable again. */
static bool open_on_own_mount(const char *path, int target)
{
    struct mount_attr flags = {.attr_set =
                                   MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC};
    AUTO_CLOSE int tree =
        (int)syscall(SYS_open_tree, AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    char link[sizeof "/proc/self/fd/2147483647"];

    if (tree < 0 || syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH, &flags, sizeof flags) < 0)
        return false;
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", tree);
    /* The name may lead to a FIFO by now, which must not be waited for. */
    AUTO_CLOSE int file = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return file >= 0 && fcntl(file, F_SETFL, 0) == 0 && dup3(file, target, O_CLOEXEC) >= 0;
}

int read_only_reopen(int fd)
{
    AUTO_FREE char *link = text_format("/proc/self/fd/%d", fd);
    AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    char path[PATH_MAX] = "";
    struct stat given, opened;
    int status = -1;

    if (copy < 0 || fstat(fd, &given) < 0 || !given.st_nlink ||
        readlink(link, path, sizeof path - 1) < 0)
        return -1;
    /* Mounting takes namespaces of one's own. The child shares this process's descriptors. */
    const pid_t child = (pid_t)syscall(
        SYS_clone, CLONE_NEWUSER | CLONE_NEWNS | CLONE_FILES | SIGCHLD, NULL, NULL, NULL, NULL);
    if (child == 0)
        _exit(!open_on_own_mount(path, copy));
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 || status != 0 ||
        fstat(copy, &opened) < 0 || opened.st_dev != given.st_dev ||
        opened.st_ino != given.st_ino || lseek(copy, lseek(fd, 0, SEEK_CUR), SEEK_SET) < 0)
        return -1;
    return MOVE_FD(copy);
}
