#include "broker/gateway/http/tunnel.h"

#include "base/text.h"
#include "broker/gateway/http/gate.h"
#include "broker/gateway/keeper_link/route_table.h"
#include "broker/gateway/net/gateway_loop.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

static void establish(struct client *client)
{
    static const char reply[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    struct answer answer = {0};

    if (text_starts(client->tunnel.data, "https://") &&
        !leaf_take(client->tunnel.data, &client->leaf, &answer.refusal))
        client_turn_away(client, &answer);
    else if (send(client->fd, reply, strlen(reply), MSG_NOSIGNAL) == (ssize_t)strlen(reply))
        client_hand_over(client);
    else
        client_free(client);
}

/* Of a failed CONNECT git shows only the number, but it prints the text of a reply. So it is let
 * into a tunnel that leads nowhere, and told there. */
static void on_answer(void *arg, const struct answer *answer)
{
    struct client *client = arg;

    client->ask = NULL;
    if (!answer->fields && client->from_git && (client->refusal = malloc(sizeof(struct err))))
        *client->refusal = answer->refusal;
    if (answer->fields || client->refusal)
        establish(client);
    else
        client_turn_away(client, answer);
}

static bool has_routes(const struct buf *origin)
{
    json_auto_t *routes = routes_for(origin->data);

    return json_array_size(routes) > 0;
}

static void ask_keeper(struct client *client, struct reader text)
{
    AUTO(connect_head) head = {0};
    struct answer answer = {0};

    if (!gate_check_connect(text, &head, &answer.refusal)) {
        client_refuse(client, &answer.refusal);
        return;
    }
    /* Some clients, Node's among them, tunnel http:// too. */
    bool plain = !has_routes(&head.secure) && has_routes(&head.plain);
    buf_add_text(&client->tunnel, plain ? head.plain.data : head.secure.data);
    client->from_git = head.from_git;
    if (!link_ask(json_pack("{s:s, s:s}", "op", "connect", "origin", client->tunnel.data),
                  on_answer, client, &client->ask, &answer.refusal))
        client_turn_away(client, &answer);
    else
        client_watch_hang_up(client);
}

static bool take_head(struct reader *in, struct reader *head)
{
    return reader_until(in, "\r\n\r\n", head) || reader_until(in, "\n\n", head);
}

/* Peeks, so that nothing past the blank line is consumed: a ClientHello may follow at once. */
static void on_bytes(void *arg, int fd, uint32_t events)
{
    static const char verb[] = "CONNECT ";
    struct client *client = arg;
    char bytes[CONNECT_HEAD_MAX];
    ssize_t got = recv(fd, bytes, sizeof bytes, MSG_PEEK);
    struct reader in = reader_of(bytes, (size_t)MAX(got, 0)), head;
    struct err err;

    if (memcmp(bytes, verb, MIN(in.left, strlen(verb))) != 0) {
        client_hand_over(client);
    } else if (take_head(&in, &head)) {
        loop_forget(fd);
        (void)recv(fd, bytes, (size_t)got - in.left, 0);
        ask_keeper(client, head);
    } else if (in.left == sizeof bytes) {
        err_set(&err, ERR_TOO_LARGE, "send shorter headers", "the CONNECT request is over %d bytes",
                CONNECT_HEAD_MAX);
        client_refuse(client, &err);
    } else if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) {
        client_free(client);
    }
}

void tunnel_await(struct client *client)
{
    /* By edge, since bytes that were only peeked at keep the socket readable. */
    if (!loop_watch(client->fd, EPOLLIN | EPOLLRDHUP | EPOLLET, on_bytes, client))
        client_free(client);
}
