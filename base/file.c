#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { FILE_READ_STEP = 4096 };

bool fd_read_all(int fd, size_t max, struct buf *out, struct err *err)
{
    for (size_t total = 0; total <= max;) {
        size_t step = FILE_READ_STEP + total;
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buf_reserve(out, step), step));
        if (got < 0)
            return err_errno(err, "cannot read");
        if (got == 0)
            return true;
        buf_grew(out, (size_t)got);
        total += (size_t)got;
    }
    return err_set(err, ERR_TOO_LARGE, "check that this is the right input",
                   "longer than the limit of %zu bytes", max);
}

bool file_read(const char *path, size_t max, struct buf *out, struct err *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return err_errno(err, "cannot open %s", path);
    return fd_read_all(fd, max, out, err) || err_prefix(err, "%s", path);
}

bool fd_write_all(int fd, const void *bytes, size_t len, struct err *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t put = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, len - done));
        if (put < 0)
            return err_errno(err, "cannot write");
        done += (size_t)put;
    }
    return true;
}

int fd_in_memory(struct reader contents)
{
    AUTO_CLOSE int fd = memfd_create("chit", MFD_CLOEXEC);

    if (fd < 0 || !fd_write_all(fd, contents.at, contents.left, IGNORE_ERR) ||
        lseek(fd, 0, SEEK_SET) < 0)
        return -1;
    return MOVE_FD(fd);
}

bool file_create(const char *path, mode_t mode, const void *bytes, size_t len, struct err *err)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

    if (fd < 0)
        return err_errno(err, "cannot create %s", path);
    if ((fchmod(fd, mode) == 0 || err_errno(err, "cannot set the mode")) &&
        fd_write_all(fd, bytes, len, err))
        return true;
    (void)unlink(path);
    return err_prefix(err, "%s", path);
}

static bool sync_path(const char *path, struct err *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    return (fd >= 0 && fsync(fd) == 0) || err_errno(err, "cannot sync %s", path);
}

bool file_sync(const char *path, struct err *err)
{
    AUTO_FREE char *copy = xstrdup(path);

    return sync_path(path, err) && sync_path(dirname(copy), err);
}

bool file_is_same(const char *a, const char *b)
{
    struct stat first, second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool fd_close_from(int first)
{
    if (close_range((unsigned)first, ~0U, 0) == 0)
        return true;
    /* Before Linux 5.9. */
    const long end = sysconf(_SC_OPEN_MAX);
    for (int fd = first; fd < end; fd++)
        (void)close(fd);
    return end > 0;
}

bool dir_make(const char *path, mode_t mode, struct err *err)
{
    AUTO_FREE char *copy = xstrdup(path);

    for (char *slash = strchr(copy + (*copy == '/'), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(copy, mode) == 0) /* a parent that failed shows in the last step */
            (void)chmod(copy, mode);
        *slash = '/';
    }
    if (mkdir(path, mode) < 0)
        return errno == EEXIST || err_errno(err, "cannot create %s", path);
    return chmod(path, mode) == 0 || err_errno(err, "cannot set the mode of %s", path);
}

static int remove_entry(const char *path, UNUSED const struct stat *info, UNUSED int type,
                        UNUSED struct FTW *walk)
{
    return remove(path);
}

bool dir_remove(const char *path, struct err *err)
{
    if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT)
        return true;
    return err_errno(err, "cannot remove %s", path);
}

/* A long path is reached through a descriptor of its directory, which must stay open meanwhile. */
static bool unix_address(const char *path, struct sockaddr_un *address, int *dir)
{
    const size_t room = sizeof address->sun_path;
    const char *name = strrchr(path, '/');

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if ((size_t)snprintf(address->sun_path, room, "%s", path) < room)
        return true;
    AUTO_FREE char *parent = name ? xstrndup(path, (size_t)(name - path)) : NULL;
    errno = ENAMETOOLONG;
    *dir = parent ? open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    return *dir >= 0 &&
           (size_t)snprintf(address->sun_path, room, "/proc/self/fd/%d%s", *dir, name) < room;
}

bool unix_listen(const char *path, mode_t mode, int *out, struct err *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    AUTO_CLOSE int dir = -1;
    struct sockaddr_un address;

    (void)unlink(path);
    if (fd < 0 || !unix_address(path, &address, &dir) ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || chmod(path, mode) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return err_errno(err, "cannot listen on %s", path);
    *out = MOVE_FD(fd);
    return true;
}

bool unix_connect(const char *path, int *out, struct err *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    AUTO_CLOSE int dir = -1;
    struct sockaddr_un address;

    if (fd < 0 || !unix_address(path, &address, &dir) ||
        TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) < 0)
        return err_errno(err, "cannot connect to %s", path);
    *out = MOVE_FD(fd);
    return true;
}

bool unix_is_served(const char *path)
{
    AUTO_CLOSE int fd = -1;

    return unix_connect(path, &fd, IGNORE_ERR) || errno == EAGAIN;
}

pid_t unix_peer_pid(int fd)
{
    struct ucred peer = {0};
    socklen_t len = sizeof peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 ? peer.pid : 0;
}
