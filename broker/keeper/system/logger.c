#include "broker/keeper/system/logger.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "broker/audit/own_log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FILE_MAX = 4 << 20, /* and as much again in the file before it */
    QUEUE_MAX = 256 << 10,
    INLET_STEP = 64 << 10,
    LAST_LINES_MS = SECOND_MS,
    LAST_LINES_POLL_MS = 1,
};

static struct {
    pthread_mutex_t lock; /* jobs log too */
    pthread_cond_t queued;
    int fd;
    char *path; /* NULL for standard error */
    bool is_stderr, has_thread;
    struct buf queue;
    bool writing;            /* the thread holds lines that it took from the queue */
    bool torn;               /* the last write ended in the middle of a line */
    int64_t dropped, unsaid; /* lines: all, and those since the last `log.dropped` */

    int inlet;
    struct watch outlet;
    struct buf partial; /* the start of a gateway's line */
} logger = {.lock = PTHREAD_MUTEX_INITIALIZER, .queued = PTHREAD_COND_INITIALIZER, .inlet = -1};

static bool write_all(struct reader bytes)
{
    while (bytes.left) {
        ssize_t put = TEMP_FAILURE_RETRY(write(logger.fd, bytes.at, bytes.left));

        /* Whoever shares the descriptor may have made it non-blocking. */
        if (put < 0 && errno == EAGAIN && logger.has_thread &&
            poll(&(struct pollfd){logger.fd, POLLOUT}, 1, -1) > 0)
            continue;
        if (put <= 0)
            return false;
        logger.torn = bytes.at[put - 1] != '\n';
        bytes = reader_of(bytes.at + put, bytes.left - (size_t)put);
    }
    return true;
}

static bool write_line(struct reader line)
{
    return (!logger.torn || write_all(reader_of_text("\n"))) && write_all(line);
}

static void open_file(void)
{
    int fd = open(logger.path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0600);

    fd_drop(&logger.fd);
    logger.fd = fd;
    if (fd >= 0 && logger.is_stderr)
        (void)dup2(fd, STDERR_FILENO);
}

/* Also opens a file that was removed, or that a full disk had no room for. */
static void rotate_if_due(size_t adding)
{
    struct stat file, named;

    if (logger.fd < 0 || fstat(logger.fd, &file) < 0 || file.st_nlink == 0)
        open_file();
    if (logger.fd < 0 || fstat(logger.fd, &file) < 0 || (size_t)file.st_size + adding <= FILE_MAX)
        return;
    AUTO_FREE char *older = text_format("%s.1", logger.path);
    bool moved_away = stat(logger.path, &named) < 0 || named.st_ino != file.st_ino;
    if (moved_away || (rename(logger.path, older) == 0))
        open_file();
    else
        (void)!ftruncate(logger.fd, 0);
}

/* put, say_dropped and their callers hold the lock. */
static bool put(struct reader line)
{
    if (logger.path)
        rotate_if_due(line.left);
    if (!logger.has_thread)
        return write_line(line);
    if (logger.queue.len + line.left > QUEUE_MAX)
        return false;
    buf_add(&logger.queue, line.at, line.left);
    (void)pthread_cond_signal(&logger.queued);
    return true;
}

static bool say_dropped(void)
{
    if (!logger.unsaid)
        return true;
    AUTO_FREE char *line = log_format(LOG_LEVEL_WARNING, "log.dropped",
                                      json_pack("{s:I}", "lines", (json_int_t)logger.unsaid));
    if (line && put(reader_of_text(line)))
        logger.unsaid = 0;
    return !logger.unsaid;
}

static void count_dropped(int64_t lines)
{
    logger.dropped += lines;
    logger.unsaid += lines;
}

static void take_line(struct reader line)
{
    (void)pthread_mutex_lock(&logger.lock);
    /* After a full queue, the thread says it: there is then room for more than that one line. */
    if ((logger.unsaid && logger.writing) || !say_dropped() || !put(line))
        count_dropped(1);
    (void)pthread_mutex_unlock(&logger.lock);
}

/* One at a time, so that no other writer to a pipe gets into the middle of one. Returns how many
 * were lost. */
static int64_t write_lines(struct reader in)
{
    int64_t lost = 0;

    for (struct reader line; reader_until(&in, "\n", &line);)
        lost += !write_line(reader_of(line.at, line.left + 1));
    return lost;
}

static void *write_queue(void *unused)
{
    (void)pthread_mutex_lock(&logger.lock);
    for (;;) {
        while (!logger.queue.len)
            (void)pthread_cond_wait(&logger.queued, &logger.lock);
        AUTO(buf) lines = logger.queue;
        logger.queue = (struct buf){0};
        logger.writing = true;
        (void)pthread_mutex_unlock(&logger.lock);
        int64_t lost = write_lines(buf_reader(&lines));
        (void)pthread_mutex_lock(&logger.lock);
        logger.writing = false;
        count_dropped(lost);
        if (!lost)
            (void)say_dropped();
    }
    return unused;
}

static void read_gateways(struct watch *watch)
{
    char bytes[INLET_STEP];
    ssize_t got = read(watch->fd, bytes, sizeof bytes);

    if (got <= 0)
        return;
    buf_add(&logger.partial, bytes, (size_t)got);
    if (logger.partial.len > INLET_STEP && bytes[got - 1] != '\n')
        buf_add_char(&logger.partial, '\n');
    struct reader in = buf_reader(&logger.partial), line;
    /* A checkpoint that a gateway made up would keep the next broker from starting. */
    while (reader_until(&in, "\n", &line))
        if (!memmem(line.at, line.left, LOGGED_CHECKPOINT, strlen(LOGGED_CHECKPOINT)))
            take_line(reader_of(line.at, line.left + 1));
    buf_consume(&logger.partial, logger.partial.len - in.left);
}

/* Only the keeper's end never blocks: it always reads, so a gateway waits no longer than for an
 * answer. */
static bool open_inlet(struct err *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0)
        return err_errno(err, "cannot create a pipe for the gateways' log");
    logger.inlet = ends[1];
    return watch_start(&logger.outlet, ends[0], EPOLLIN, read_gateways, err);
}

static bool start_thread(struct err *err)
{
    pthread_t thread;

    logger.has_thread = true;
    errno = pthread_create(&thread, NULL, write_queue, NULL);
    return errno ? err_errno(err, "cannot start a thread for the log") : !pthread_detach(thread);
}

bool logger_open(const char *path, struct err *err)
{
    struct stat info;

    logger.fd = path ? -1 : STDERR_FILENO;
    logger.path = xstrdup(path);
    bool is_file = path || (fstat(STDERR_FILENO, &info) == 0 && S_ISREG(info.st_mode));
    if (!open_inlet(err) || (!is_file && !start_thread(err)))
        return false;
    log_redirect(take_line);
    return true;
}

void logger_take_stderr(void)
{
    (void)pthread_mutex_lock(&logger.lock);
    logger.is_stderr = true;
    if (logger.path)
        open_file();
    (void)pthread_mutex_unlock(&logger.lock);
}

int logger_inlet(void)
{
    return logger.inlet;
}

int64_t logger_dropped(void)
{
    (void)pthread_mutex_lock(&logger.lock);
    int64_t dropped = logger.dropped;
    (void)pthread_mutex_unlock(&logger.lock);
    return dropped;
}

static bool is_written(void)
{
    (void)pthread_mutex_lock(&logger.lock);
    bool written = !logger.writing && !logger.queue.len;
    (void)pthread_mutex_unlock(&logger.lock);
    return written;
}

bool logger_close(const struct err *failure)
{
    const int64_t deadline = clock_boot() + LAST_LINES_MS;

    if (logger.outlet.ready)
        read_gateways(&logger.outlet);
    if (failure && logger.path && !logger.is_stderr)
        log_error("broker.failed", failure);
    while (!is_written() && clock_boot() < deadline)
        clock_sleep(LAST_LINES_POLL_MS);
    return is_written() && poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, LAST_LINES_MS) > 0;
}
