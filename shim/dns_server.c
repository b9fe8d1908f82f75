#include "shim/dns_server.h"

#include "base/file.h"
#include "base/list.h"
#include "base/loop.h"
#include "shim/loopback.h"

#include <arpa/nameser.h>
#include <errno.h>

enum {
    DNS_QUERY_MAX = 4096,
    DNS_STREAMS_MAX = 64, /* a further one takes the place of the oldest */
    DNS_ACCEPT_AGAIN_MS = 100,
};

/* A TCP connection, on which each message follows two bytes of length. */
struct dns_stream {
    struct list node;
    int fd;
    struct watch watch;
    struct buf unread;
};

static struct {
    int udp, tcp;
    struct watch datagrams, connections;
    struct timer accept_again;
    struct list streams;
    dns_lookup_fn *lookup;
} server = {.udp = -1, .tcp = -1};

static void on_datagram(struct watch *watch)
{
    uint8_t query[DNS_QUERY_MAX];
    struct sockaddr_in peer;
    socklen_t len = sizeof peer;
    const ssize_t got = recvfrom(watch->fd, query, sizeof query, 0, (struct sockaddr *)&peer, &len);
    AUTO(buf) reply = {0};

    if (got > 0 && dns_answer(reader_of(query, (size_t)got), server.lookup, &reply))
        (void)sendto(watch->fd, reply.data, reply.len, 0, (struct sockaddr *)&peer, len);
}

static void dns_stream_free(struct dns_stream *stream)
{
    watch_stop(&stream->watch);
    fd_drop(&stream->fd);
    buf_drop(&stream->unread);
    list_remove(&stream->node);
    free(stream);
}

/* False ends the connection, also for a client that does not read its replies. */
static bool answer_whole_queries(struct dns_stream *stream)
{
    for (;;) {
        struct reader in = buf_reader(&stream->unread), query;
        AUTO(buf) reply = {0};
        uint8_t high, low;

        if (!reader_byte(&in, &high) || !reader_byte(&in, &low) ||
            !reader_take(&in, (size_t)high << 8 | low, &query))
            return stream->unread.len < NS_INT16SZ + DNS_QUERY_MAX;
        buf_add(&reply, "\0\0", NS_INT16SZ);
        if (!dns_answer(query, server.lookup, &reply))
            return false;
        reply.data[0] = (char)((reply.len - NS_INT16SZ) >> 8);
        reply.data[1] = (char)(reply.len - NS_INT16SZ);
        if (send(stream->fd, reply.data, reply.len, MSG_NOSIGNAL) != (ssize_t)reply.len)
            return false;
        buf_consume(&stream->unread, stream->unread.len - in.left);
    }
}

static void on_stream(struct watch *watch)
{
    struct dns_stream *stream = OWNER(watch, dns_stream, watch);
    const ssize_t got =
        recv(stream->fd, buf_reserve(&stream->unread, DNS_QUERY_MAX), DNS_QUERY_MAX, 0);

    if (got < 0 && errno == EAGAIN)
        return;
    if (got > 0)
        buf_grew(&stream->unread, (size_t)got);
    if (got <= 0 || !answer_whole_queries(stream))
        dns_stream_free(stream);
}

static timer_fn accept_again;

static void on_connection(struct watch *watch)
{
    const int fd = accept4(server.tcp, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0) {
        /* Without descriptors to accept with, the listener would stay ready forever. */
        watch_stop(watch);
        timer_after(&server.accept_again, DNS_ACCEPT_AGAIN_MS, accept_again);
        return;
    }
    if (list_length(&server.streams) == DNS_STREAMS_MAX)
        dns_stream_free(OWNER(server.streams.next, dns_stream, node));
    struct dns_stream *stream = NEW(dns_stream);
    stream->fd = fd;
    list_append(&server.streams, &stream->node);
    if (!watch_start(&stream->watch, fd, EPOLLIN, on_stream, IGNORE_ERR))
        dns_stream_free(stream);
}

static void accept_again(struct timer *timer)
{
    if (!watch_start(&server.connections, server.tcp, EPOLLIN, on_connection, IGNORE_ERR))
        timer_after(timer, DNS_ACCEPT_AGAIN_MS, accept_again);
}

bool dns_server_open(uint32_t address)
{
    server.udp = loopback_listen(SOCK_DGRAM, address, NS_DEFAULTPORT);
    /* No reply is ever truncated, so only a client that prefers TCP would miss it. */
    if (server.udp >= 0)
        server.tcp = loopback_listen(SOCK_STREAM, address, NS_DEFAULTPORT);
    return server.udp >= 0;
}

bool dns_server_start(dns_lookup_fn *lookup, struct err *err)
{
    server.lookup = lookup;
    if (server.tcp >= 0)
        accept_again(&server.accept_again);
    return server.udp < 0 || watch_start(&server.datagrams, server.udp, EPOLLIN, on_datagram, err);
}
