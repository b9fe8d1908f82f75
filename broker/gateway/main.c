/* chit-gateway: serves one task's socket. The keeper starts it; see docs/gateway.md. */
#include "base/log.h"
#include "base/text.h"
#include "broker/gateway/body/mask_known.h"
#include "broker/gateway/http/http1_server.h"
#include "broker/gateway/http/http_stream.h"
#include "broker/gateway/keeper_link/route_table.h"
#include "broker/gateway/net/confine.h"
#include "broker/gateway/net/gateway_loop.h"
#include "broker/gateway/net/resolver.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { IDLE_EXIT = 30 * SECOND_MS, DRAIN_SWEEP = 100, STOP_TURNS_MAX = 100 };

/* What is open now is handed over at once, in case the keeper ends the drain before it is done. */
static void drain(void)
{
    clients_drain();
    link_send_followed(follow_save());
}

static void on_push(const json_t *message)
{
    const char *op = json_get_string(message, "op");
    const char *key = json_object_get(message, "lease") ? "lease" : "grant";

    mask_known_update(json_object_get(message, "mask"));
    if (text_equal(op, "routes"))
        routes_set(json_object_get(message, "routes"));
    else if (text_equal(op, "cut"))
        exchanges_cut(key, json_get_string(message, key));
    else if (text_equal(op, "drain"))
        drain();
}

/* libcurl takes and frees large buffers for each request. By default glibc then merges all small
 * free blocks, and gives pages back that the next request needs again. */
static void tune_allocator(void)
{
#ifdef __GLIBC__
    (void)mallopt(M_MXFAST, 0);
    (void)mallopt(M_MMAP_THRESHOLD, 1 << 20);
    (void)mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
}

static bool start(struct err *err)
{
    json_auto_t *hello = NULL;

    /* A keeper that is gone can no longer end the task. One that went earlier shows on the channel.
     */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0)
        return err_errno(err, "cannot tie the gateway to its keeper");
    /* Before the hello, which has the CA's key. */
    if (!base_forbid_dumps())
        return err_errno(err, "cannot forbid core dumps");
    if (!resolver_open(err) || !link_open(CHANNEL_FD, &hello, err))
        return false;
    routes_set(json_object_get(hello, "routes"));
    mask_known_update(json_object_get(hello, "mask"));
    follow_restore(json_object_get(hello, "followed"));
    leaves_open(json_object_get(hello, "ca"));
    return loop_open(err) && pool_open(json_object_get(hello, "upstream"), err) && confine(err) &&
           clients_open(LISTENER_FD, json_object_get(hello, "uids"), err) &&
           link_start(on_push, err);
}

/* Results go out before the replies that they are about, and asks as soon as they are made. */
static bool turn(int timeout)
{
    loop_wait(pool_timeout(timeout));
    pool_run();
    link_flush();
    bool more = server_run();
    link_flush();
    return more;
}

static bool connection_waits(void)
{
    return poll(&(struct pollfd){LISTENER_FD, POLLIN}, 1, 0) > 0;
}

static void serve(void)
{
    int64_t busy_at = loop_now(), swept_at = loop_now();
    bool more = false;

    while (link_is_up()) {
        int sweep = clients_draining() ? DRAIN_SWEEP : SECOND_MS;

        more = turn(more ? 0 : sweep);
        if (clients_count() > 0)
            busy_at = loop_now();
        else if (clients_draining() && !connection_waits())
            return;
        if (loop_now() - swept_at < sweep)
            continue;
        swept_at = loop_now();
        clients_sweep();
        more = true;
        /* The keeper keeps the listener, and starts another gateway for the next connection. */
        if (!follow_expire(loop_now()) && loop_now() - busy_at >= IDLE_EXIT)
            return;
    }
}

static void stop(void)
{
    struct err reason;

    err_set(&reason, ERR_UNAVAILABLE, "", "the broker stopped");
    if (clients_draining())
        link_send_followed(follow_save());
    clients_close(&reason);
    loop_forget(CHANNEL_FD);
    for (int i = 0; i < STOP_TURNS_MAX && clients_count() > 0; i++)
        (void)turn(1);
    link_finish();
    if (clients_count() > 0)
        _exit(1); /* libmicrohttpd cannot be stopped while it has a connection suspended */
    server_close();
    pool_close();
    resolver_close();
    leaves_close();
    link_close();
    loop_close();
}

int main(void)
{
    struct err err;

    base_init();
    tune_allocator();
    if (!start(&err)) {
        if (err.code == ERR_USAGE)
            return err_report(&err);
        log_error("gateway.start", &err);
        return 1;
    }
    serve();
    stop();
#ifdef __SANITIZE_ADDRESS__
    (void)prctl(PR_SET_DUMPABLE, 1); /* the leak check traces this process */
#endif
    return 0;
}
