#include "broker/sandbox/stream_pump.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CHUNK = 256 << 10,
    PAGE = 4096,
    LENT_MAX = 1 << 20, /* of a pipe or socket; a command that has read this much gets it in bulk */
    RECHECK_MS = 10,
};

/* How input can be looked at without being taken from the next program that reads it. */
enum lending { LEND_NOT, LEND_FILE, LEND_PIPE, LEND_SOCKET };

struct stream_pump {
    int stream, pipe, wake;
    int ended; /* an eventfd, readable once the sandbox has ended */
    pthread_t thread;
    int failure;
    atomic_bool finished;
    char chunk[CHUNK];
};

static size_t pipe_holds(int pipe)
{
    int count;

    return ioctl(pipe, FIONREAD, &count) == 0 ? (size_t)count : 0;
}

static bool fail(struct stream_pump *pump)
{
    /* That the other side has gone is no failure: `| head` does that. */
    if (errno != EPIPE && errno != ECONNRESET && errno != EBADF)
        pump->failure = errno;
    return false;
}

/* Waits for `fd`. False if the sandbox has ended, or nothing reads from `sink` any more. */
static bool await(const struct stream_pump *pump, int fd, short events, int sink)
{
    struct pollfd polls[] = {{fd, events}, {sink, 0}, {pump->ended, POLLIN}};

    return TEMP_FAILURE_RETRY(poll(polls, COUNT(polls), -1)) > 0 && !polls[1].revents &&
           !polls[2].revents;
}

/* The stream may be non-blocking, by another program's choice. */
static bool write_stream(struct stream_pump *pump, size_t len)
{
    for (size_t done = 0; done < len;) {
        const ssize_t put = write(pump->stream, pump->chunk + done, len - done);

        if (put >= 0)
            done += (size_t)put;
        else if (errno == EAGAIN || errno == EINTR)
            (void)poll(&(struct pollfd){pump->stream, POLLOUT}, 1, -1);
        else
            return fail(pump);
    }
    return true;
}

/* The pipe is closed once the reader has gone, so the command gets its SIGPIPE. After the sandbox's
 * end, only what it holds is copied: a process outside may have been passed its other end. */
static void pump_output(struct stream_pump *pump)
{
    for (size_t left = SIZE_MAX; left;) {
        if (left == SIZE_MAX && !await(pump, pump->pipe, POLLIN, pump->stream))
            left = pipe_holds(pump->pipe);
        const ssize_t got = read(pump->pipe, pump->chunk, MIN(left, sizeof pump->chunk));
        if (got < 0 && errno == EAGAIN && left == SIZE_MAX)
            continue;
        if (got <= 0 || !write_stream(pump, (size_t)got))
            return;
        if (left != SIZE_MAX)
            left -= (size_t)got;
    }
}

/* Returns how much the pipe took before the sandbox ended or closed it. */
static size_t write_pipe(struct stream_pump *pump, size_t len)
{
    size_t done = 0;

    while (done < len && await(pump, pump->pipe, POLLOUT, pump->pipe)) {
        const ssize_t put = write(pump->pipe, pump->chunk + done, len - done);

        done += put > 0 ? (size_t)put : 0;
    }
    return done;
}

/* Returns how much was read. If that is all there will be, `*more` is false. */
static size_t read_input(struct stream_pump *pump, bool *more)
{
    ssize_t got = 0;

    if (await(pump, pump->stream, POLLIN, pump->pipe))
        got = read(pump->stream, pump->chunk, sizeof pump->chunk);
    *more = got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR || fail(pump)));
    return got > 0 ? (size_t)got : 0;
}

static void copy_input(struct stream_pump *pump)
{
    (void)fcntl(pump->pipe, F_SETPIPE_SZ, CHUNK);
    for (bool more = true; more;) {
        const size_t got = read_input(pump, &more);

        if (write_pipe(pump, got) < got)
            return;
    }
}

/* Puts a copy of the input's next bytes into the pipe, which is empty. */
static ssize_t lend(struct stream_pump *pump, enum lending how)
{
    if (how == LEND_PIPE)
        return tee(pump->stream, pump->pipe, PAGE, SPLICE_F_NONBLOCK);
    const ssize_t got =
        how == LEND_FILE ? pread(pump->stream, pump->chunk, PAGE, lseek(pump->stream, 0, SEEK_CUR))
                         : recv(pump->stream, pump->chunk, PAGE, MSG_PEEK | MSG_DONTWAIT);
    return got > 0 ? write(pump->pipe, pump->chunk, (size_t)got) : got;
}

/* A pipe of one page is writable only when it is empty, unless the command has enlarged it. */
static bool await_empty(const struct stream_pump *pump)
{
    for (; await(pump, pump->pipe, POLLOUT, pump->pipe); clock_sleep(RECHECK_MS))
        if (!pipe_holds(pump->pipe))
            return true;
    return false;
}

/* Takes from the input only what the command has read, so that in `while read x; do chit run ...`
 * the rest is still there. Returns true if the command has read LENT_MAX and may want more. */
static bool lend_input(struct stream_pump *pump, enum lending how)
{
    (void)fcntl(pump->pipe, F_SETPIPE_SZ, PAGE);
    for (size_t total = 0; total < LENT_MAX;) {
        if (!await(pump, pump->stream, POLLIN, pump->pipe))
            return false;
        const ssize_t lent = lend(pump, how);
        if (lent == 0 || (lent < 0 && errno != EAGAIN))
            return lent < 0 && fail(pump);
        const bool more = await_empty(pump);
        const ssize_t used = lent - (ssize_t)pipe_holds(pump->pipe);
        /* Another reader of the input may have taken those bytes meanwhile. */
        if (used > 0 && poll(&(struct pollfd){pump->stream, POLLIN}, 1, 0) > 0 &&
            read(pump->stream, pump->chunk, (size_t)used) > 0)
            total += (size_t)used;
        if (!more)
            return false;
    }
    return true;
}

static enum lending lending_of(int stream)
{
    struct stat info;
    int type = 0;

    if (fstat(stream, &info) < 0)
        return LEND_NOT;
    if (S_ISFIFO(info.st_mode))
        return LEND_PIPE;
    if (S_ISREG(info.st_mode) && lseek(stream, 0, SEEK_CUR) >= 0)
        return LEND_FILE;
    (void)getsockopt(stream, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    return type == SOCK_STREAM ? LEND_SOCKET : LEND_NOT;
}

static void pump_input(struct stream_pump *pump)
{
    const enum lending how = lending_of(pump->stream);

    if (how == LEND_NOT || lend_input(pump, how))
        copy_input(pump);
}

static void *run_pump(void *argument)
{
    struct stream_pump *pump = argument;

    if (pump->stream == STDIN_FILENO)
        pump_input(pump);
    else
        pump_output(pump);
    fd_drop(&pump->pipe);
    pump->finished = true;
    (void)eventfd_write(pump->wake, 1);
    return NULL;
}

static void free_pump(struct stream_pump *pump)
{
    fd_drop(&pump->pipe);
    fd_drop(&pump->wake);
    fd_drop(&pump->ended);
    free(pump);
}

bool stream_pump_start(int stream, int pipe, int wake, struct stream_pump **out, struct err *err)
{
    struct stream_pump *pump = NEW(stream_pump);

    pump->stream = stream;
    pump->pipe = pipe;
    pump->wake = fcntl(wake, F_DUPFD_CLOEXEC, 0);
    pump->ended = eventfd(0, EFD_CLOEXEC);
    if (pump->wake < 0 || pump->ended < 0 || fcntl(pipe, F_SETFL, O_NONBLOCK) < 0 ||
        (errno = pthread_create(&pump->thread, NULL, run_pump, pump))) {
        err_errno(err, "cannot start to copy a standard stream");
        free_pump(pump);
        return false;
    }
    *out = pump;
    return true;
}

bool stream_pump_finish(struct stream_pump *pump, int *failure)
{
    (void)eventfd_write(pump->ended, 1);
    if (!pump->finished)
        return false;
    *failure = pump->failure;
    return true;
}

void stream_pump_drop(struct stream_pump **slot)
{
    struct stream_pump *pump = MOVE(*slot);

    if (!pump)
        return;
    if (!stream_pump_finish(pump, &(int){0})) {
        (void)pthread_detach(pump->thread);
        return;
    }
    (void)pthread_join(pump->thread, NULL);
    free_pump(pump);
}
