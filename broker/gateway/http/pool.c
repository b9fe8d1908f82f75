#include "broker/gateway/http/pool.h"

#include "base/clock.h"
#include "base/json.h"

enum { SPARE_HANDLES_MAX = 64, IDLE_CONNECTIONS_MAX = 64, CONNECT_TIMEOUT = 30 * SECOND_MS };

static struct {
    struct upstream *upstream;
    CURLM *multi;
    CURL *spare[SPARE_HANDLES_MAX];
    size_t spare_count;
    struct timer timer; /* libcurl's */
    bool due;           /* that timer has fired */
} pool;

static void on_ready(struct watch *watch)
{
    int running, flags = (watch->happened & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
                         (watch->happened & (EPOLLOUT | EPOLLERR) ? CURL_CSELECT_OUT : 0);

    (void)curl_multi_socket_action(pool.multi, watch->fd, flags, &running);
}

static int on_socket(CURL *easy, curl_socket_t fd, int what, UNUSED void *arg, void *assigned)
{
    uint32_t events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0);
    struct watch *watch = assigned;
    struct pool_job *job = NULL;

    if (events == 0) {
        if (watch)
            watch_stop(watch);
        if (what == CURL_POLL_REMOVE)
            free(watch);
        return 0;
    }
    if (!watch)
        (void)curl_multi_assign(pool.multi, fd, watch = NEW(watch));
    if (curl_easy_getinfo(easy, CURLINFO_PRIVATE, (char **)&job) == CURLE_OK && job)
        job->socket = fd;
    return watch_start(watch, fd, events, on_ready, IGNORE_ERR) ? 0 : -1;
}

/* The work is left to pool_run. Done here, it could set the timer again and again in one turn. */
static void on_due(UNUSED struct timer *timer)
{
    pool.due = true;
}

static int on_timer_change(UNUSED CURLM *multi, long ms, UNUSED void *arg)
{
    timer_stop(&pool.timer);
    pool.due = false;
    if (ms >= 0)
        timer_at(&pool.timer, loop_now() + ms, on_due);
    return 0;
}

bool pool_option_refused(struct err *err)
{
    return err_set(err, ERR_INTERNAL, "report this fault", "libcurl has refused an option");
}

bool pool_open(const char *settings, struct err *err)
{
    json_auto_t *parsed = NULL;

    if (!json_parse(reader_of_text(settings), &parsed, err) ||
        !upstream_open(parsed, &pool.upstream, err))
        return false;
    pool.multi = allocated(curl_multi_init());
    if (curl_multi_setopt(pool.multi, CURLMOPT_SOCKETFUNCTION, on_socket) ||
        curl_multi_setopt(pool.multi, CURLMOPT_TIMERFUNCTION, on_timer_change) ||
        curl_multi_setopt(pool.multi, CURLMOPT_MAXCONNECTS, (long)IDLE_CONNECTIONS_MAX))
        return pool_option_refused(err);
    return true;
}

void pool_close(void)
{
    while (pool.spare_count)
        curl_easy_cleanup(pool.spare[--pool.spare_count]);
    (void)curl_multi_cleanup(pool.multi);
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
        return pool_option_refused(err);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Or cancelling a transfer would stop the loop until its name look-up has ended. */
    (void)curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    return true;
}

bool pool_take(struct pool_job *job, struct err *err)
{
    bool is_new = pool.spare_count == 0;

    job->easy = is_new ? allocated(curl_easy_init()) : pool.spare[--pool.spare_count];
    job->socket = -1;
    return !is_new || configure(job->easy, err);
}

static void start(struct timer *timer)
{
    struct pool_job *job = OWNER(timer, pool_job, start);

    if (curl_easy_setopt(job->easy, CURLOPT_PRIVATE, job) != CURLE_OK ||
        curl_multi_add_handle(pool.multi, job->easy) != CURLM_OK)
        job->on_done(job, CURLE_FAILED_INIT);
}

void pool_start(struct pool_job *job, int64_t delay)
{
    timer_at(&job->start, loop_now() + delay, start);
}

void pool_give_back(struct pool_job *job, bool reusable)
{
    CURL *easy = MOVE(job->easy);

    if (!easy)
        return;
    timer_stop(&job->start);
    (void)curl_multi_remove_handle(pool.multi, easy);
    if (reusable && pool.spare_count < SPARE_HANDLES_MAX)
        pool.spare[pool.spare_count++] = easy;
    else
        curl_easy_cleanup(easy);
}

void pool_run(void)
{
    int count;

    if (pool.due) {
        pool.due = false;
        (void)curl_multi_socket_action(pool.multi, CURL_SOCKET_TIMEOUT, 0, &count);
    }
    for (CURLMsg *message; (message = curl_multi_info_read(pool.multi, &count));) {
        struct pool_job *job = NULL;

        if (!curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, (char **)&job) && job)
            job->on_done(job, message->data.result);
    }
}
