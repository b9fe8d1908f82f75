#include "broker/sandbox/remount.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

/* Whoever made a user namespace has every capability in it. Returns an errno value. */
static int enter_and_mount(int mounts, const char *source, const char *target)
{
    int owner = ioctl(mounts, NS_GET_USERNS);

    if (owner < 0 || setns(owner, CLONE_NEWUSER) < 0 || setns(mounts, CLONE_NEWNS) < 0 ||
        mount(source, target, NULL, MS_BIND, NULL) < 0)
        return errno;
    return 0;
}

bool remount_inside(pid_t init, const char *source, const char *target, struct err *err)
{
    char path[sizeof "/proc//ns/mnt" + 11];
    int status;

    (void)snprintf(path, sizeof path, "/proc/%d/ns/mnt", init);
    AUTO_CLOSE int mounts = open(path, O_RDONLY | O_CLOEXEC);
    if (mounts < 0 && errno == ENOENT)
        return true; /* the sandbox has just ended */
    pid_t helper = mounts < 0 ? -1 : fork();
    if (helper == 0)
        _exit(enter_and_mount(mounts, source, target));
    if (helper > 0 && TEMP_FAILURE_RETRY(waitpid(helper, &status, 0)) > 0) {
        if (status == 0)
            return true;
        errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    }
    return err_errno(err, "%s was replaced on the host, and cannot be covered again", target);
}
