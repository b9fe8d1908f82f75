#include "broker/gateway/net/client.h"

#include "base/log.h"
#include "base/text.h"
#include "broker/gateway/http/http1_server.h"
#include "broker/gateway/http/http_stream.h"
#include "broker/gateway/http/tunnel.h"
#include "broker/gateway/net/gateway_loop.h"
#include "broker/gateway/net/other_users.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 32,
    /* A connection that is turned away stays open a moment, so that its request can be sent and
     * the reason read. */
    LINGERING_MAX = 64,
    LINGER_TIMEOUT = 2 * SECOND_MS,
    HUNG_UP_TIMEOUT = 2 * SECOND_MS, /* to read a reply after closing the sending half */
    /* In a drain. A client in the middle of its work is about to send another request, and would
     * lose it if the connection closed now. The reply to that request tells it to reconnect. */
    DRAIN_NEXT_REQUEST_TIMEOUT = SECOND_MS,
    DRAIN_FIRST_REQUEST_TIMEOUT = 5 * SECOND_MS,
};

static struct {
    int listener;
    json_t *uids;
    TAILQ_HEAD(, client) all;
    size_t count, lingering;
    bool draining, resting;
} clients;

void client_free(struct client *client)
{
    loop_forget(client->fd);
    if (!client->handed_over)
        fd_drop(&client->fd);
    link_cancel(&client->ask);
    leaf_give_back(&client->leaf);
    buf_drop(&client->tunnel);
    burst_drop(&client->burst);
    free(client->refusal);
    TAILQ_REMOVE(&clients.all, client, entry);
    clients.count--;
    clients.lingering -= client->lingering;
    free(client);
}

void client_allow(struct client *client, int64_t ms)
{
    if (clients.draining && !client->exchange && !client->lingering)
        ms = client->served ? DRAIN_NEXT_REQUEST_TIMEOUT : DRAIN_FIRST_REQUEST_TIMEOUT;
    client->deadline = loop_now() + (client->gone && ms > HUNG_UP_TIMEOUT ? HUNG_UP_TIMEOUT : ms);
}

static void on_lingerer_gone(void *client, int fd, uint32_t events)
{
    (void)fd, (void)events;
    client_free(client);
}

/* Only ASCII is safe in a head, whatever the message quotes. */
static void add_head_text(struct buf *out, const char *text)
{
    for (; *text; text++)
        buf_add(out, *text >= ' ' && *text <= '~' ? text : "?", 1);
}

/* Clients drop the body of a failed CONNECT. Python and Go show its reason phrase, and curl shows
 * its head with -i or -v, so the words go there too. */
static void write_refusal(struct buf *out, const struct answer *answer)
{
    const struct err *err = &answer->refusal;
    struct refusal refusal = {0};

    refusal_json(err, &refusal);
    buf_printf(out, "HTTP/1.1 %u chit: ", err_status(err->code));
    add_head_text(out, err->message);
    buf_printf(out, "\r\nChit-Error: %s\r\nChit-Hint: ", err_name(err->code));
    add_head_text(out, err->hint);
    if (answer->retry_after > 0)
        buf_printf(out, "\r\nRetry-After: %lld", (long long)answer->retry_after);
    buf_printf(out, "\r\nContent-Type: %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s",
               refusal.content_type, refusal.body.len, buf_text(&refusal.body));
    buf_drop(&refusal.body);
}

void client_turn_away(struct client *client, const struct answer *answer)
{
    AUTO(buf) reply = {0};

    write_refusal(&reply, answer);
    (void)send(client->fd, buf_text(&reply), reply.len, MSG_DONTWAIT | MSG_NOSIGNAL);
    (void)shutdown(client->fd, SHUT_WR);
    if (clients.lingering == LINGERING_MAX ||
        !loop_watch(client->fd, EPOLLRDHUP, on_lingerer_gone, client)) {
        client_free(client);
        return;
    }
    client->lingering = true;
    clients.lingering++;
    client_allow(client, LINGER_TIMEOUT);
}

/* libmicrohttpd does not watch a connection while it is suspended. */
static void on_hang_up(void *arg, int fd, uint32_t events)
{
    struct client *client = arg;
    struct err reason;

    loop_forget(fd);
    client->gone = true;
    /* It also misses an end that comes with the last bytes of half a request. */
    if (client->deadline)
        client_allow(client, HUNG_UP_TIMEOUT);
    /* Closed both ways, it cannot read even the broker's own reply, so its ask leaves the queue. */
    if (client->exchange && client->exchange->phase == PHASE_ASKING && (events & EPOLLHUP)) {
        err_set(&reason, ERR_UNAVAILABLE, "", HUNG_UP);
        client_cut(client, &reason);
    } else if (client->exchange) {
        exchange_hang_up(client->exchange);
    }
}

void client_watch_hang_up(struct client *client)
{
    /* Without the watch it only keeps its place for longer. */
    (void)!loop_watch(client->fd, EPOLLRDHUP, on_hang_up, client);
}

void client_hand_over(struct client *client)
{
    if (loop_watch(client->fd, EPOLLRDHUP, on_hang_up, client))
        server_adopt(client);
    else
        client_free(client);
}

void client_cut(struct client *client, const struct err *reason)
{
    if (!client->handed_over) {
        client_free(client);
        return;
    }
    client->cut = true;
    client->deadline = 0;
    (void)shutdown(client->fd, SHUT_RDWR);
    if (client->exchange)
        exchange_abort(client->exchange, reason);
}

static bool is_known(uid_t peer)
{
    for (size_t i = 0; i < json_array_size(clients.uids); i++) {
        const json_t *uid = json_array_get(clients.uids, i);
        if (json_is_integer(uid) && json_integer_value(uid) == peer)
            return true;
    }
    return false;
}

static void on_recorded(void *arg, const struct answer *answer)
{
    struct client *client = arg;
    struct answer own = {.refusal = *client->refusal};

    client->ask = NULL;
    client_turn_away(client, answer->fields ? &own : answer);
}

/* Takes `ask`. */
static void refuse_on_record(struct client *client, const struct err *err, json_t *ask)
{
    json_auto_t *owned = ask;
    struct answer answer = {.refusal = *err};

    loop_forget(client->fd);
    client->refusal = owned ? malloc(sizeof *err) : NULL;
    if (client->refusal)
        *client->refusal = *err;
    if (!client->refusal ||
        !link_ask(MOVE(owned), on_recorded, client, &client->ask, &answer.refusal))
        client_turn_away(client, &answer);
}

void client_refuse(struct client *client, const struct err *err)
{
    refuse_on_record(client, err,
                     json_pack("{s:s, s:o}", "op", "refuse", "error", err_to_problem(err)));
}

static void admit(struct client *client, uid_t peer)
{
    struct answer answer = {.retry_after = 1};

    if (!is_known(peer)) {
        err_set(&answer.refusal, ERR_FORBIDDEN, "create the task with --uid for this user",
                NOT_THIS_UID, peer);
        refuse_on_record(client, &answer.refusal, strangers_note(peer));
    } else if (clients.count - clients.lingering > CONNECTIONS_MAX) {
        err_set(&answer.refusal, ERR_LIMIT, "close some connections, then try again",
                "this task has %d connections open, which is the limit", CONNECTIONS_MAX);
        client_turn_away(client, &answer); /* unrecorded: waiting would hold yet another */
    } else {
        tunnel_await(client);
    }
}

static void welcome(int fd)
{
    struct client *client = calloc(1, sizeof *client);
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t len = sizeof peer;

    if (!client) {
        (void)close(fd);
        return;
    }
    (void)getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len);
    *client = (struct client){.fd = fd, .pid = peer.pid};
    TAILQ_INSERT_TAIL(&clients.all, client, entry);
    clients.count++;
    client_allow(client, FIRST_REQUEST_TIMEOUT);
    admit(client, peer.uid);
}

static void on_connection(void *arg, int listener, uint32_t events)
{
    (void)arg, (void)events;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        struct err err;

        if (fd >= 0) {
            welcome(fd);
            continue;
        }
        if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
            return;
        /* Out of descriptors or memory: the listener would stay ready and the loop would spin. */
        err_errno(&err, "cannot accept a connection");
        log_error("gateway.accept", &err);
        loop_forget(listener);
        clients.resting = true;
        return;
    }
}

bool clients_open(int listener, json_t *uids, struct err *err)
{
    clients.listener = listener;
    clients.uids = json_incref(uids);
    TAILQ_INIT(&clients.all);
    return loop_watch(listener, EPOLLIN, on_connection, NULL) ||
           err_errno(err, "cannot watch the task's socket");
}

/* The keeper has removed the socket's name, so only those in its queue can still arrive. */
void clients_drain(void)
{
    struct client *client;

    if (clients.draining)
        return;
    clients.draining = true;
    TAILQ_FOREACH(client, &clients.all, entry)
    {
        if (!client->exchange && !client->cut && !client->lingering)
            client_allow(client, NEXT_REQUEST_TIMEOUT);
    }
}

void clients_close(const struct err *reason)
{
    loop_forget(clients.listener);
    strangers_close();
    for (struct client *client = clients_first(), *next; client; client = next) {
        next = TAILQ_NEXT(client, entry);
        client_cut(client, reason);
    }
}

bool clients_draining(void)
{
    return clients.draining;
}

void clients_sweep(void)
{
    struct err reason;

    err_set(&reason, ERR_UPSTREAM, "try again", "nothing was sent or received for too long");
    for (struct client *client = clients_first(), *next; client; client = next) {
        next = TAILQ_NEXT(client, entry);
        if (client->deadline && client->deadline <= loop_now())
            client_cut(client, &reason);
        else if (client->exchange)
            exchange_sweep(client->exchange);
    }
    strangers_sweep();
    if (clients.resting)
        clients.resting = !loop_watch(clients.listener, EPOLLIN, on_connection, NULL);
}

size_t clients_count(void)
{
    return clients.count;
}

struct client *clients_first(void)
{
    return TAILQ_FIRST(&clients.all);
}
