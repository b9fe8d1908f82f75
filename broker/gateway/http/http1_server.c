#include "broker/gateway/http/http1_server.h"

#include "broker/gateway/http/relay.h"
#include "broker/gateway/http/response.h"
#include "broker/gateway/net/gateway_loop.h"

#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

enum {
    /* Holds the heads of a request and of its reply, and is cleared after each. */
    CONNECTION_MEMORY = 64 << 10,
    /* Never reached, since libmicrohttpd 0.9.75 can hang at its own limit. */
    DAEMON_CONNECTIONS_MAX = 4 * CONNECTIONS_MAX,
    /* A pass moves one TLS record a connection; this many fill the socket before the loop waits. */
    PASSES_PER_TURN = 16,
};

struct daemon {
    struct MHD_Daemon *mhd;
    bool due;
    bool has_arrivals; /* connections were added since its last run */
};

static struct daemon plain, secure;

static struct daemon *daemon_of(const struct client *client)
{
    return client->leaf ? &secure : &plain;
}

void server_pause(struct client *client)
{
    if (!client->suspended)
        MHD_suspend_connection(client->connection);
    client->suspended = true;
}

void server_wake(struct client *client)
{
    const struct exchange *exchange = client->exchange;

    if (exchange && exchange->relay && exchange->phase != PHASE_ABORTED) {
        relay_wake(exchange->relay);
        return;
    }
    if (client->suspended)
        MHD_resume_connection(client->connection);
    client->suspended = false;
    daemon_of(client)->due = true;
}

static struct client *client_at(int fd)
{
    struct client *client = clients_first();

    while (client && !(client->handed_over && client->fd == fd))
        client = TAILQ_NEXT(client, entry);
    return client;
}

/* libmicrohttpd 0.9 announces a connection as it is added, and 1.0 only at its next run. */
static void on_connection(void *arg, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code)
{
    (void)arg;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        client_free(MOVE(*context));
        return;
    }
    struct client *client = client_at(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    client->connection = connection;
    *context = client;
    if (client->leaf)
        burst_attach(
            &client->burst,
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session,
            client->fd);
}

/* The only place where the target is seen as it was sent. */
static void *on_target(void *arg, const char *target, struct MHD_Connection *connection)
{
    struct client *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    struct exchange *exchange = calloc(1, sizeof *exchange);

    (void)arg;
    if (!exchange)
        return NULL;
    exchange->client = client;
    exchange->target = strdup(target ? target : "");
    client->exchange = exchange;
    return exchange;
}

static void on_completed(void *arg, struct MHD_Connection *connection, void **context,
                         enum MHD_RequestTerminationCode code)
{
    struct exchange *exchange = MOVE(*context);

    (void)arg, (void)connection;
    if (!exchange)
        return;
    struct client *client = exchange->client;
    if (code == MHD_REQUEST_TERMINATED_WITH_ERROR && exchange->phase == PHASE_READING &&
        !client->cut && !client->gone)
        exchange_record_unreadable(exchange);
    relay_drop(&exchange->relay);
    client->exchange = NULL;
    exchange_free(exchange);
    client->served = true;
    client_allow(client, clients_draining() ? 0 : NEXT_REQUEST_TIMEOUT);
}

static enum MHD_Result on_header(void *headers, enum MHD_ValueKind kind, const char *name,
                                 size_t name_len, const char *value, size_t value_len)
{
    struct reader text = reader_of(value, value_len);

    (void)kind;
    /* Spaces after a framing header stay, for they make libmicrohttpd 0.9 misread it. */
    if (strcasecmp(name, "Transfer-Encoding") != 0)
        while (reader_chop(&text, " ") || reader_chop(&text, "\t"))
            ;
    headers_add(headers, reader_of(name, name_len), text);
    return MHD_YES;
}

static void begin(struct exchange *exchange, const char *method, const char *version)
{
    struct client *client = exchange->client;
    struct headers *headers = &exchange->request.headers;

    exchange->begun = true;
    (void)MHD_get_connection_values_n(client->connection, MHD_HEADER_KIND, on_header, headers);
    exchange->expects_continue = headers_list_has(headers, "Expect", "100-continue");
    exchange_begin(exchange,
                   &(struct request_line){method, exchange->target, version, client->tunnel.data});
}

/* A reply queued now closes the connection, but spares the client sending its body. */
static enum MHD_Result handle_head(struct exchange *exchange)
{
    bool may_refuse = exchange->body_refused || exchange->expects_continue;

    if (may_refuse && exchange->phase == PHASE_ANSWERING)
        return response_queue(exchange);
    if (may_refuse && (exchange->phase == PHASE_ASKING || exchange->phase == PHASE_RECORDING))
        server_pause(exchange->client);
    else
        exchange->head_done = true;
    return MHD_YES;
}

static enum MHD_Result handle_end(struct exchange *exchange)
{
    if (!exchange->request.body_complete)
        exchange_end_body(exchange);
    if (response_queue(exchange) == MHD_NO || exchange->phase == PHASE_ABORTED)
        return MHD_NO;
    if (exchange->replying)
        return MHD_YES;
    /* Suspended on this first call, the connection would be read again when it resumes, and closed
     * if the client has shut its sending half. After one more pass it is not. */
    bool own_reply = !exchange->protocol || exchange->phase == PHASE_RECORDING;
    if (exchange->stalled || !own_reply)
        server_pause(exchange->client);
    exchange->stalled = true;
    return MHD_YES;
}

static enum MHD_Result on_request(void *arg, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version, const char *bytes,
                                  size_t *len, void **context)
{
    struct exchange *exchange = *context;

    (void)arg, (void)connection, (void)url;
    if (!exchange || !exchange->target || exchange->client->cut)
        return MHD_NO;
    if (!exchange->begun)
        begin(exchange, method, version);
    if (exchange->phase == PHASE_ABORTED)
        return MHD_NO;
    if (!exchange->head_done)
        return handle_head(exchange);
    if (*len == 0)
        return handle_end(exchange);
    if (exchange_add_body(exchange, reader_of(bytes, *len)))
        *len = 0;
    else
        server_pause(exchange->client);
    return MHD_YES;
}

/* By the descriptor, since the callback has no context; that also serves clients without SNI. */
static int on_certificate(gnutls_session_t session, const gnutls_datum_t *authorities,
                          int authority_count, const gnutls_pk_algorithm_t *algorithms,
                          int algorithm_count, gnutls_pcert_st **chain, unsigned *chain_length,
                          gnutls_privkey_t *key)
{
    struct client *client = client_at(gnutls_transport_get_int(session));

    (void)authorities, (void)authority_count, (void)algorithms, (void)algorithm_count;
    if (!client || !client->leaf)
        return -1;
    *chain = leaf_certificate(client->leaf);
    *chain_length = 1;
    *key = leaf_key();
    return 0;
}

static void on_ready(void *daemon, int fd, uint32_t events)
{
    (void)fd, (void)events;
    ((struct daemon *)daemon)->due = true;
}

static bool start(struct daemon *daemon)
{
    /* AES-128 first: this leg never leaves the machine, and it is the fastest where there is AES
     * hardware. */
    static const char ciphers[] = "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-CIPHER-ALL:"
                                  "+AES-128-GCM:+AES-256-GCM:+CHACHA20-POLY1305:%SERVER_PRECEDENCE";
    bool tls = daemon == &secure;

    daemon->mhd = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
            (tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, on_request, NULL, MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL,
        MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL, MHD_OPTION_NOTIFY_COMPLETED, on_completed,
        NULL, MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)DAEMON_CONNECTIONS_MAX,
        tls ? MHD_OPTION_HTTPS_CERT_CALLBACK : MHD_OPTION_END, on_certificate,
        MHD_OPTION_HTTPS_PRIORITIES, ciphers, MHD_OPTION_END);
    if (!daemon->mhd)
        return false;
    if (loop_watch(MHD_get_daemon_info(daemon->mhd, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, EPOLLIN,
                   on_ready, daemon))
        return true;
    MHD_stop_daemon(MOVE(daemon->mhd));
    return false;
}

void server_adopt(struct client *client)
{
    static const struct sockaddr_un nameless = {.sun_family = AF_UNIX};
    struct daemon *daemon = daemon_of(client);
    int fd = client->fd;

    if (!daemon->mhd && !start(daemon)) {
        client_free(client);
        return;
    }
    client->handed_over = true;
    daemon->due = daemon->has_arrivals = true;
    /* On failure the descriptor is closed, and the client may or may not have been freed. */
    if (!MHD_add_connection(daemon->mhd, fd, (const struct sockaddr *)&nameless, sizeof nameless) &&
        (client = client_at(fd)))
        client_free(client);
}

/* A queued connection that the daemon cannot take up, it closes without a word. */
static void free_unannounced(struct daemon *daemon)
{
    daemon->has_arrivals = false;
    for (struct client *client = clients_first(), *next; client; client = next) {
        next = TAILQ_NEXT(client, entry);
        if (client->handed_over && !client->connection && daemon_of(client) == daemon)
            client_free(client);
    }
}

static bool run(struct daemon *daemon)
{
    for (int i = 0; daemon->due && i < PASSES_PER_TURN; i++) {
        MHD_UNSIGNED_LONG_LONG wait;

        daemon->due = false;
        (void)MHD_run(daemon->mhd);
        daemon->due |= MHD_get_timeout(daemon->mhd, &wait) == MHD_YES && wait == 0;
    }
    if (daemon->has_arrivals)
        free_unannounced(daemon);
    return daemon->due;
}

bool server_run(void)
{
    bool more = run(&plain);

    return run(&secure) || more;
}

void server_close(void)
{
    if (plain.mhd)
        MHD_stop_daemon(MOVE(plain.mhd));
    if (secure.mhd)
        MHD_stop_daemon(MOVE(secure.mhd));
}
