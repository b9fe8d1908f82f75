#include "broker/gateway/relay.h"

#include "broker/gateway/loop.h"
#include "broker/gateway/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { READ_SIZE = 32 << 10 };

struct relay {
    struct exchange *exchange;
    struct MHD_UpgradeResponseHandle *handle;
    int fd; /* plain text, whether or not the client speaks TLS */
};

void relay_drop(struct relay **slot)
{
    AUTO_FREE struct relay *relay = MOVE(*slot);

    if (!relay)
        return;
    loop_forget(relay->fd);
    (void)MHD_upgrade_action(relay->handle, MHD_UPGRADE_ACTION_CLOSE);
    server_wake(relay->exchange->client);
}

/* Each of these says whether the relay goes on, and adds the event that it waits for. */
static bool pass_up(struct relay *relay, uint32_t *wanted)
{
    char bytes[READ_SIZE];

    if (!transfer_has_room(&relay->exchange->transfer))
        return true;
    *wanted |= EPOLLIN;
    ssize_t got = recv(relay->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    return exchange_add_body(relay->exchange, reader_of(bytes, (size_t)got));
}

static bool pass_down(struct relay *relay, uint32_t *wanted)
{
    struct transfer *transfer = &relay->exchange->transfer;
    struct reader ready;
    enum flow flow = transfer_read(transfer, &ready);

    if (ready.left == 0)
        return flow == FLOW_OPEN;
    *wanted |= EPOLLOUT;
    ssize_t sent = send(relay->fd, ready.at, ready.left, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0)
        transfer_consume(transfer, (size_t)sent);
    return sent > 0 || errno == EAGAIN;
}

static void on_ready(void *arg, int fd, uint32_t events)
{
    struct relay *relay = arg;
    uint32_t wanted = 0;

    if (!pass_up(relay, &wanted) || !pass_down(relay, &wanted) ||
        ((events & (EPOLLHUP | EPOLLERR)) && !(wanted & EPOLLIN)) ||
        !loop_watch(fd, wanted, on_ready, relay))
        relay_drop(&relay->exchange->relay);
}

void relay_wake(struct relay *relay)
{
    if (!loop_watch(relay->fd, EPOLLIN | EPOLLOUT, on_ready, relay))
        (void)shutdown(relay->fd, SHUT_RDWR);
}

void relay_start(void *arg, struct MHD_Connection *connection, void *context, const char *early,
                 size_t early_len, MHD_socket fd, struct MHD_UpgradeResponseHandle *handle)
{
    struct exchange *exchange = arg;
    struct relay *relay = malloc(sizeof *relay);

    (void)connection, (void)context;
    /* Behind TLS the watch for a hang-up stays, as libmicrohttpd passes on only a polite one. */
    loop_forget(fd);
    if (!relay) {
        (void)MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
        server_wake(exchange->client);
        return;
    }
    *relay = (struct relay){exchange, handle, fd};
    exchange->relay = relay;
    if (!exchange_add_body(exchange, reader_of(early, early_len)) ||
        !loop_watch(fd, EPOLLIN | EPOLLOUT, on_ready, relay))
        relay_drop(&exchange->relay);
}
