#include "broker/sandbox/redirections.h"

#include "broker/sandbox/read_only.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/major.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static const char *const NAMES[] = {"standard input", "standard output", "standard error"};

/* null, zero, full, random and urandom. */
static bool is_harmless_device(const struct stat *info)
{
    const unsigned number = minor(info->st_rdev);

    return S_ISCHR(info->st_mode) && major(info->st_rdev) == MEM_MAJOR &&
           (number == 3 || number == 5 || (number >= 7 && number <= 9));
}

static bool is_open_for(int fd, int access)
{
    const int flags = fcntl(fd, F_GETFL);

    return !(flags & O_PATH) && ((flags & O_ACCMODE) == access || (flags & O_ACCMODE) == O_RDWR);
}

static bool joins_output(const struct stat *error)
{
    struct stat output;

    return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == error->st_dev &&
           output.st_ino == error->st_ino && is_open_for(STDOUT_FILENO, O_WRONLY);
}

static bool make_pipe(struct redirection *stream, bool is_input)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    stream->inner = ends[!is_input];
    stream->outer = ends[is_input];
    return true;
}

static bool make_stand_in(struct redirections *all, int fd, const struct stat *info)
{
    struct redirection *stream = &all->streams[fd];
    const bool is_input = fd == STDIN_FILENO;

    /* A stream that is open the wrong way round stays as useless as it was. */
    if (!is_open_for(fd, is_input ? O_RDONLY : O_WRONLY))
        stream->inner = open("/dev/null", (is_input ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
    else if (fd == STDERR_FILENO && joins_output(info))
        stream->inner = fcntl(all->streams[STDOUT_FILENO].inner, F_DUPFD_CLOEXEC, 0);
    else if (is_input && S_ISREG(info->st_mode) && (all->input_file = read_only_reopen(fd)) >= 0)
        stream->inner = fcntl(all->input_file, F_DUPFD_CLOEXEC, 0);
    else
        return make_pipe(stream, is_input);
    return stream->inner >= 0;
}

bool redirections_open(struct redirections **out, struct err *err)
{
    AUTO(redirections) *all = NEW(redirections);
    struct stat info;

    *all = (struct redirections){{{-1, -1}, {-1, -1}, {-1, -1}}, .input_file = -1};
    if ((all->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return err_errno(err, "cannot prepare the standard streams");
    for (int fd = 0; fd < STANDARD_STREAMS; fd++) {
        if (fstat(fd, &info) < 0)
            return err_errno(err, "cannot examine %s", NAMES[fd]);
        if (S_ISDIR(info.st_mode))
            return err_set(err, ERR_USAGE, "leave the redirection out; --mount shows a directory",
                           "%s is a directory, which would lead out of the sandbox", NAMES[fd]);
        if (!isatty(fd) && !is_harmless_device(&info) && !make_stand_in(all, fd, &info))
            return err_errno(err, "cannot prepare %s for the sandbox", NAMES[fd]);
    }
    *out = MOVE(all);
    return true;
}

void redirections_drop(struct redirections **slot)
{
    struct redirections *all = MOVE(*slot);

    if (!all)
        return;
    if (all->input_file >= 0)
        (void)lseek(STDIN_FILENO, lseek(all->input_file, 0, SEEK_CUR), SEEK_SET);
    for (int fd = 0; fd < STANDARD_STREAMS; fd++) {
        fd_drop(&all->streams[fd].inner);
        fd_drop(&all->streams[fd].outer);
        stream_pump_drop(&all->streams[fd].pump);
    }
    fd_drop(&all->input_file);
    fd_drop(&all->wake);
    free(all);
}

bool redirections_enter(const struct redirections *redirections)
{
    for (int fd = 0; fd < STANDARD_STREAMS; fd++)
        if (redirections->streams[fd].inner >= 0 && dup2(redirections->streams[fd].inner, fd) < 0)
            return false;
    return true;
}

bool redirections_start(struct redirections *redirections, struct err *err)
{
    for (int fd = 0; fd < STANDARD_STREAMS; fd++) {
        struct redirection *stream = &redirections->streams[fd];

        fd_drop(&stream->inner);
        if (stream->outer >= 0 &&
            !stream_pump_start(fd, MOVE_FD(stream->outer), redirections->wake, &stream->pump, err))
            return false;
    }
    return true;
}

bool redirections_finish(struct redirections *redirections)
{
    bool finished = true;

    for (int fd = 0; fd < STANDARD_STREAMS; fd++)
        if (redirections->streams[fd].pump)
            finished &= stream_pump_finish(redirections->streams[fd].pump, &(int){0});
    return finished;
}

bool redirections_check(const struct redirections *redirections, struct err *err)
{
    for (int fd = 0; fd < STANDARD_STREAMS; fd++) {
        struct stream_pump *pump = redirections->streams[fd].pump;
        int failure = 0;

        if (!pump || !stream_pump_finish(pump, &failure) || !failure)
            continue;
        errno = failure;
        return err_errno(err, "cannot %s the command's %s", fd ? "write" : "read", NAMES[fd]);
    }
    return true;
}
