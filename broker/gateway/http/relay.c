#include "broker/gateway/http/relay.h"

#include "broker/gateway/net/gateway_loop.h"

#include <ctype.h>
#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>

enum { READ_SIZE = 32 << 10, WOULD_BLOCK = -1, CLOSED = 0 };
enum { CLOSE_FRAME = 0x88, POLICY_VIOLATION = 1008, CLOSE_REASON_MAX = 123 };

struct relay {
    struct exchange *exchange;
    int fd;
    gnutls_session_t tls; /* NULL on a plain connection */
    struct buf head;      /* what has yet to be sent of the 101 */
    bool mid_frame;       /* the client has only a part of what was ready */
};

void relay_drop(struct relay **slot)
{
    AUTO_FREE struct relay *relay = MOVE(*slot);

    if (!relay)
        return;
    loop_forget(relay->fd);
    buf_drop(&relay->head);
}

/* A number of bytes, WOULD_BLOCK or CLOSED. */
static ssize_t outcome(const struct relay *relay, ssize_t result)
{
    if (result >= 0)
        return result;
    return (relay->tls ? !gnutls_error_is_fatal((int)result) : errno == EAGAIN) ? WOULD_BLOCK
                                                                                : CLOSED;
}

static ssize_t send_down(const struct relay *relay, struct reader bytes)
{
    return outcome(relay, relay->tls ? gnutls_record_send(relay->tls, bytes.at, bytes.left)
                                     : send(relay->fd, bytes.at, bytes.left, MSG_NOSIGNAL));
}

/* Each of these says whether the relay goes on, and adds the event that it waits for. */
static bool pass_up(struct relay *relay, uint32_t *wanted)
{
    char bytes[READ_SIZE];

    if (!transfer_has_room(&relay->exchange->transfer))
        return true;
    *wanted |= EPOLLIN;
    ssize_t got = outcome(relay, relay->tls ? gnutls_record_recv(relay->tls, bytes, sizeof bytes)
                                            : recv(relay->fd, bytes, sizeof bytes, 0));
    if (got <= 0)
        return got == WOULD_BLOCK;
    return exchange_add_body(relay->exchange, reader_of(bytes, (size_t)got));
}

static bool pass_down(struct relay *relay, uint32_t *wanted)
{
    struct transfer *transfer = &relay->exchange->transfer;
    struct reader ready = reader_of(relay->head.data, relay->head.len);
    enum flow flow = ready.left ? FLOW_OPEN : transfer_read(transfer, &ready);

    if (ready.left == 0) {
        if (flow == FLOW_COMPLETE && relay->tls)
            (void)gnutls_bye(relay->tls, GNUTLS_SHUT_WR);
        return flow == FLOW_OPEN;
    }
    *wanted |= EPOLLOUT;
    ssize_t sent = send_down(relay, ready);
    relay->mid_frame = sent != (ssize_t)ready.left;
    if (sent <= 0)
        return sent == WOULD_BLOCK;
    if (relay->head.len)
        buf_consume(&relay->head, (size_t)sent);
    else
        transfer_consume(transfer, (size_t)sent);
    return true;
}

/* A close frame, whose words the client's library shows. */
static void say_why(const struct relay *relay, const struct err *why)
{
    AUTO(buf) frame = {0};
    const uint8_t head[] = {CLOSE_FRAME, 0, POLICY_VIOLATION >> 8, POLICY_VIOLATION & 0xFF};

    buf_add(&frame, head, sizeof head);
    buf_printf(&frame, "chit: %s; %s", why->message, why->hint);
    buf_truncate(&frame, MIN(frame.len, sizeof head + CLOSE_REASON_MAX));
    if (frame.failed || relay->mid_frame || relay->head.len)
        return;
    /* A reason that is not UTF-8 is a fault of its own, and this one may be cut anywhere. */
    for (size_t i = sizeof head; i < frame.len; i++)
        frame.data[i] = (char)(isascii(frame.data[i]) ? frame.data[i] : '?');
    frame.data[1] = (char)(frame.len - 2);
    (void)send_down(relay, reader_of(frame.data, frame.len));
}

static void on_judged(void *arg, const struct answer *answer)
{
    struct relay *relay = arg;
    struct exchange *exchange = relay->exchange;

    exchange->ask = NULL;
    if (answer->fields) {
        transfer_continue(&exchange->transfer, (json_t *)answer->fields);
        relay_wake(relay);
        return;
    }
    say_why(relay, &answer->refusal);
    client_cut(exchange->client, &answer->refusal);
}

/* Once its lease has ended, nothing passes either way until the keeper has allowed it again. */
static bool may_pass(struct relay *relay)
{
    struct exchange *exchange = relay->exchange;
    const struct transfer *transfer = &exchange->transfer;
    struct answer failure = {0};

    if (transfer->aborted ||
        loop_now() < transfer->started_at + json_get_integer(transfer->use, "lease_ms"))
        return true;
    if (!exchange->ask &&
        !link_ask(json_pack("{s:s, s:O, s:O}", "op", "use", "action", exchange->action, "continues",
                            json_object_get(transfer->use, "use")),
                  on_judged, relay, &exchange->ask, &failure.refusal))
        on_judged(relay, &failure);
    return false;
}

void relay_sweep(struct relay *relay)
{
    (void)may_pass(relay);
}

static void on_ready(void *arg, int fd, uint32_t events)
{
    struct relay *relay = arg;
    uint32_t wanted = 0;

    if ((!may_pass(relay) || (pass_up(relay, &wanted) && pass_down(relay, &wanted))) &&
        ((wanted & EPOLLIN) || !(events & (EPOLLHUP | EPOLLERR))) &&
        loop_watch(fd, wanted, on_ready, relay))
        return;
    transfer_hang_up(&relay->exchange->transfer);
    loop_forget(fd);
    client_cut(relay->exchange->client, &relay->exchange->transfer.failure);
}

void relay_wake(struct relay *relay)
{
    if (!loop_watch(relay->fd, EPOLLIN | EPOLLOUT, on_ready, relay))
        (void)shutdown(relay->fd, SHUT_RDWR);
}

bool relay_start(struct exchange *exchange)
{
    const struct headers *headers = &exchange->transfer.reply.headers;
    const struct client *client = exchange->client;
    struct relay *relay = malloc(sizeof *relay);

    if (!relay)
        return false;
    *relay = (struct relay){.exchange = exchange, .fd = client->fd};
    exchange->relay = relay;
    if (client->leaf)
        relay->tls = MHD_get_connection_info(client->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)
                         ->tls_session;
    buf_add_text(&relay->head, "HTTP/1.1 101 Switching Protocols\r\n"
                               "Upgrade: websocket\r\nConnection: Upgrade\r\n");
    for (size_t i = 0; i < headers->count; i++)
        buf_printf(&relay->head, "%s: %s\r\n", headers->at[i].name, headers->at[i].value);
    buf_add_text(&relay->head, "\r\n");
    return !relay->head.failed && loop_watch(relay->fd, EPOLLOUT, on_ready, relay);
}
