#include "shim/isolate.h"

#include "base/file.h"
#include "base/text.h"
#include "shim/aliases.h"
#include "shim/own_task.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum { MOUNT_TABLE_MAX = 16 << 20, ID_MAP_TEXT = 32 };

#define NAMESPACE_HINT                                                                             \
    "allow user namespaces in this sandbox and run it as a user other than root, or create a "     \
    "second task outside it"

static bool cannot_hide(const char *step, struct err *err)
{
    err_errno(err, "cannot hide this task from a subtask: %s", step);
    return err_set(err, ERR_UNSUPPORTED, NAMESPACE_HINT, "%s", err->message);
}

/* A directory leads past the mount, and a connection may be one to the parent's socket or port.
 * A socket pair, which many programs give their children for pipes, has no such peer. */
static bool check_stream(int fd, struct err *err)
{
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        char terminated[sizeof(struct sockaddr_storage) + 1];
    } peer = {.terminated = ""};
    socklen_t len = sizeof peer - 1;
    struct stat info;

    if (fstat(fd, &info) < 0)
        return true;
    bool leads_out = S_ISDIR(info.st_mode) ||
                     (S_ISSOCK(info.st_mode) &&
                      (getpeername(fd, &peer.any, &len) < 0 || peer.any.sa_family != AF_UNIX ||
                       strstr(peer.local.sun_path, "/broker.sock")));
    return !leads_out || err_set(err, ERR_FORBIDDEN, "give it a file, a pipe or a terminal",
                                 "cannot hide this task from a subtask: descriptor %d is a "
                                 "directory or a connection",
                                 fd);
}

bool isolation_check(struct err *err)
{
    AUTO_FREE char *dir = realpath(task_paths()->dir, NULL);
    AUTO(buf) table = {0};

    if (!dir)
        return err_errno(err, "cannot resolve %s", task_paths()->dir);
    AUTO_FREE char *admin = text_format("%s/../../admin.sock", dir);
    if (access(admin, F_OK) == 0)
        return err_set(err, ERR_FORBIDDEN, "run it inside a sandbox, such as that of `chit run`",
                       "cannot hide this task from a subtask: the broker's whole runtime directory "
                       "is visible here");
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (!check_stream(fd, err))
            return false;
    if (!file_read("/proc/self/mountinfo", MOUNT_TABLE_MAX, &table, err))
        return err_hint(err, "a subtask needs /proc; mount it in the sandbox");
    return mounts_check_sole_path(&table, dir, err);
}

bool isolation_fork(pid_t *pid, struct err *err)
{
    const long spaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC;

    *pid = (pid_t)syscall(SYS_clone, spaces | SIGCHLD, NULL, NULL, NULL, NULL);
    return *pid >= 0 || cannot_hide("new namespaces", err);
}

static bool write_proc(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

    return fd >= 0 && write(fd, text, strlen(text)) > 0;
}

bool isolation_keep_ids(const struct isolation *isolation)
{
    char uids[ID_MAP_TEXT], gids[ID_MAP_TEXT];

    (void)snprintf(uids, sizeof uids, "%u %u 1", isolation->uid, isolation->uid);
    (void)snprintf(gids, sizeof gids, "%u %u 1", isolation->gid, isolation->gid);
    return write_proc("/proc/self/uid_map", uids) &&
           (write_proc("/proc/self/setgroups", "deny") || errno == ENOENT) &&
           write_proc("/proc/self/gid_map", gids);
}

/* The shim in use goes along: the subtask's own copy may lie where nothing can be run. */
static bool cover_task(const char *subtask_dir)
{
    const struct task_paths *paths = task_paths();
    AUTO_FREE char *dir = text_format("%s/%s", paths->dir, subtask_dir);
    AUTO_FREE char *shim = text_format("%s/chit-shim", dir);

    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           (access(shim, X_OK) == 0 || mount(paths->shim, shim, NULL, MS_BIND, NULL) == 0) &&
           mount(dir, paths->dir, NULL, MS_BIND | MS_REC, NULL) == 0;
}

/* The parent's tools load what is in its scratch directory, so the subtask gets its own there. */
static bool cover_scratch(struct scratch *scratch)
{
    const char *dir = getenv(SCRATCH_VARIABLE);

    if (!dir || access(dir, F_OK) < 0)
        return true;
    scratch->dir = xstrdup(dir);
    return mount("scratch", dir, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700") == 0;
}

/* The kernel refuses a new /proc where parts of the old one are covered. That one will do if it
 * does not lead into the parent, and the kernel closes it to a process in a newer user namespace.
 */
static bool close_proc(void)
{
    AUTO(buf) status = {0};
    struct reader rest, skipped;
    uint64_t parent;

    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0)
        return true;
    if (!file_read("/proc/self/status", MOUNT_TABLE_MAX, &status, IGNORE_ERR))
        return false;
    rest = buf_reader(&status);
    if (!reader_until(&rest, "\nPPid:\t", &skipped) || !reader_number(&rest, 10, INT_MAX, &parent))
        return false;
    AUTO_FREE char *root = text_format("/proc/%d/root/.", (int)parent);
    if (access(root, F_OK) < 0)
        return errno == EACCES || errno == EPERM;
    errno = EPERM;
    return false;
}

bool isolation_enter(const struct isolation *isolation, struct scratch *scratch, struct err *err)
{
    AUTO_FREE char *cwd = getcwd(NULL, 0);

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || !fd_close_from(STDERR_FILENO + 1))
        return cannot_hide("closing descriptors", err);
    if (!isolation_keep_ids(isolation))
        return cannot_hide("mapping the user", err);
    if (!cover_task(isolation->dir) || !cover_scratch(scratch))
        return cannot_hide("covering its directory", err);
    if (!close_proc())
        return cannot_hide("closing /proc", err);
    /* The working directory may lie below the new mount. */
    if (!cwd || chdir(cwd) < 0)
        return err_errno(err, "the subtask cannot enter the working directory");
    /* Mounts that come from an older user namespace are locked: nobody inside can undo them. The
     * network namespace comes last so that this process owns it, and may raise its loopback. */
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) < 0 || !isolation_keep_ids(isolation))
        return cannot_hide("locking the mounts", err);
    return true;
}
