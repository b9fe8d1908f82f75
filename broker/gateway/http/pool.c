#include "broker/gateway/http/pool.h"

#include "base/clock.h"
#include "broker/gateway/net/gateway_loop.h"

#include <sys/param.h>

enum {
    SPARE_HANDLES_MAX = 64,
    IDLE_CONNECTIONS_MAX = 64,
    CONNECT_TIMEOUT = 30 * SECOND_MS,
    NEVER = -1,
};

static struct {
    struct upstream *upstream;
    CURLM *multi;
    CURL *spare[SPARE_HANDLES_MAX];
    size_t spare_count;
    int64_t due; /* libcurl's timer */
    TAILQ_HEAD(, pool_job) waiting;
} pool = {.due = NEVER, .waiting = TAILQ_HEAD_INITIALIZER(pool.waiting)};

static void on_ready(void *arg, int fd, uint32_t events)
{
    int running, flags = (events & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
                         (events & (EPOLLOUT | EPOLLERR) ? CURL_CSELECT_OUT : 0);

    (void)arg;
    (void)curl_multi_socket_action(pool.multi, fd, flags, &running);
}

static int on_socket(CURL *easy, curl_socket_t fd, int what, void *arg, void *socket_arg)
{
    uint32_t events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0);
    struct pool_job *job = NULL;

    (void)arg, (void)socket_arg;
    if (what == CURL_POLL_REMOVE || events == 0) {
        loop_forget(fd);
        return 0;
    }
    if (curl_easy_getinfo(easy, CURLINFO_PRIVATE, (char **)&job) == CURLE_OK && job)
        job->socket = fd;
    return loop_watch(fd, events, on_ready, NULL) ? 0 : -1;
}

static int on_timer(CURLM *multi, long ms, void *arg)
{
    (void)multi, (void)arg;
    pool.due = ms < 0 ? NEVER : loop_now() + ms;
    return 0;
}

bool pool_open(const json_t *settings, struct err *err)
{
    if (!upstream_open(settings, &pool.upstream, err))
        return false;
    pool.multi = curl_multi_init();
    if (!pool.multi || curl_multi_setopt(pool.multi, CURLMOPT_SOCKETFUNCTION, on_socket) ||
        curl_multi_setopt(pool.multi, CURLMOPT_TIMERFUNCTION, on_timer) ||
        curl_multi_setopt(pool.multi, CURLMOPT_MAXCONNECTS, (long)IDLE_CONNECTIONS_MAX))
        return err_no_memory(err);
    return true;
}

void pool_close(void)
{
    while (pool.spare_count)
        curl_easy_cleanup(pool.spare[--pool.spare_count]);
    (void)curl_multi_cleanup(MOVE(pool.multi));
    upstream_drop(&pool.upstream);
}

const struct upstream *pool_upstream(void)
{
    return pool.upstream;
}

/* HTTP/2 would buffer without bound for a client that reads slowly. The gateway decodes by itself,
 * for the same reason. TCP keep-alives carry a silent reply through NATs. */
static bool configure(CURL *easy, struct err *err)
{
    if (!upstream_configure(pool.upstream, easy, err))
        return false;
    if (curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
        curl_easy_setopt(easy, CURLOPT_HTTP_CONTENT_DECODING, 0L) ||
        curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L) ||
        curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT))
        return err_no_memory(err);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Or cancelling a transfer would stop the loop until its name look-up has ended. */
    (void)curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    return true;
}

bool pool_take(struct pool_job *job, struct err *err)
{
    CURL *easy = pool.spare_count ? pool.spare[--pool.spare_count] : NULL;

    if (!easy) {
        easy = curl_easy_init();
        if (!easy)
            return err_no_memory(err);
        if (!configure(easy, err)) {
            curl_easy_cleanup(easy);
            return false;
        }
    }
    job->easy = easy;
    job->socket = -1;
    return true;
}

void pool_start(struct pool_job *job, int64_t delay)
{
    job->due = loop_now() + delay;
    TAILQ_INSERT_TAIL(&pool.waiting, job, entry);
}

static void stop_waiting(struct pool_job *job)
{
    if (job->due)
        TAILQ_REMOVE(&pool.waiting, job, entry);
    job->due = 0;
}

static void release(struct pool_job *job, bool reusable)
{
    CURL *easy = MOVE(job->easy);

    if (!easy)
        return;
    stop_waiting(job);
    (void)curl_multi_remove_handle(pool.multi, easy);
    if (reusable && pool.spare_count < SPARE_HANDLES_MAX)
        pool.spare[pool.spare_count++] = easy;
    else
        curl_easy_cleanup(easy);
}

/* The handle of a transfer that was cut may still be paused, with bytes of that reply in it. */
void pool_give_back(struct pool_job *job)
{
    release(job, false);
}

static void finish(struct pool_job *job, CURLcode code)
{
    if (job->on_done(job, code))
        release(job, code == CURLE_OK);
}

static void start_due_jobs(void)
{
    for (struct pool_job *job = TAILQ_FIRST(&pool.waiting), *next; job; job = next) {
        next = TAILQ_NEXT(job, entry);
        if (job->due > loop_now())
            continue;
        stop_waiting(job);
        if (curl_easy_setopt(job->easy, CURLOPT_PRIVATE, job) != CURLE_OK ||
            curl_multi_add_handle(pool.multi, job->easy) != CURLM_OK)
            finish(job, CURLE_OUT_OF_MEMORY);
    }
}

void pool_run(void)
{
    int count;

    start_due_jobs();
    if (pool.due != NEVER && pool.due <= loop_now()) {
        pool.due = NEVER;
        (void)curl_multi_socket_action(pool.multi, CURL_SOCKET_TIMEOUT, 0, &count);
    }
    for (CURLMsg *message; (message = curl_multi_info_read(pool.multi, &count));) {
        CURLcode code = message->data.result;
        struct pool_job *job = NULL;

        if (curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, (char **)&job) || !job)
            continue;
        finish(job, code);
    }
}

int pool_timeout(int longest)
{
    int64_t wait = pool.due == NEVER ? longest : MIN(pool.due - loop_now(), longest);

    for (const struct pool_job *job = TAILQ_FIRST(&pool.waiting); job; job = TAILQ_NEXT(job, entry))
        wait = MIN(wait, job->due - loop_now());
    return (int)MAX(0, wait);
}
