#include "broker/gateway/relay.h"

#include "broker/gateway/loop.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { READ_SIZE = 32 << 10, WOULD_BLOCK = -1, CLOSED = 0 };

struct relay {
    struct exchange *exchange;
    int fd;
    gnutls_session_t tls; /* NULL on a plain connection */
    struct buf head;      /* what has yet to be sent of the 101 */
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
    ssize_t sent = outcome(relay, relay->tls ? gnutls_record_send(relay->tls, ready.at, ready.left)
                                             : send(relay->fd, ready.at, ready.left, MSG_NOSIGNAL));
    if (sent <= 0)
        return sent == WOULD_BLOCK;
    if (relay->head.len)
        buf_consume(&relay->head, (size_t)sent);
    else
        transfer_consume(transfer, (size_t)sent);
    return true;
}

static void on_ready(void *arg, int fd, uint32_t events)
{
    struct relay *relay = arg;
    uint32_t wanted = 0;

    if (pass_up(relay, &wanted) && pass_down(relay, &wanted) &&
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
