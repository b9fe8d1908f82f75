#include "broker/sandbox/ports.h"

#include "base/file.h"

#include <errno.h>
#include <netinet/tcp.h>

union loopback_address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
};

static union loopback_address loopback_at(int family, unsigned number)
{
    const uint16_t port = htons((uint16_t)number);
    union loopback_address address = {0};

    if (family == AF_INET)
        address.v4 = (struct sockaddr_in){AF_INET, port, {htonl(INADDR_LOOPBACK)}};
    else
        address.v6 = (struct sockaddr_in6){AF_INET6, port, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    return address;
}

/* The two ends have already chosen when to send. Accepted sockets inherit this. */
static void send_at_once(int fd)
{
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

bool port_listen(int fd, int family, unsigned number)
{
    const union loopback_address address = loopback_at(family, number);

    send_at_once(fd);
    return setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
           bind(fd, &address.any, sizeof address) == 0 && listen(fd, SOMAXCONN) == 0;
}

bool port_begin_connect(int fd, int family, unsigned number)
{
    const union loopback_address address = loopback_at(family, number);

    send_at_once(fd);
    return connect(fd, &address.any, sizeof address) == 0 || errno == EINPROGRESS;
}

static bool read_port(struct reader *in, unsigned *out)
{
    uint64_t number;

    if (!reader_number(in, 10, UINT16_MAX, &number) || number == 0)
        return false;
    *out = (unsigned)number;
    return true;
}

static bool parse(const char *text, struct port *port, struct err *err)
{
    struct reader in = reader_of_text(text);
    bool ok = read_port(&in, &port->host);

    port->inside = port->host;
    if (ok && port->published && reader_skip(&in, ":"))
        ok = read_port(&in, &port->inside);
    if (ok && !in.left)
        return true;
    if (port->published)
        return err_set(err, ERR_USAGE,
                       "write PORT or PORT:INSIDE, each from 1 to 65535, such as 3000 or 8080:3000",
                       "'%.64s' is not a port to publish", text);
    return err_set(err, ERR_USAGE, "write one port of the host's loopback, from 1 to 65535",
                   "'%.64s' is not a port to connect to", text);
}

static bool add(struct ports *ports, const struct port *port, struct err *err)
{
    for (const struct port *other = ports->at; other < ports->at + ports->count; other++) {
        const bool same_way = other->published == port->published;

        /* A profile and the command line may both name it. */
        if (same_way && other->host == port->host && other->inside == port->inside)
            return true;
        if (other->host == port->host || (!same_way && other->inside == port->inside))
            return err_set(err, ERR_USAGE, "give each --publish and --connect a port of its own",
                           "port %u is named twice", port->host);
    }
    ports->at[ports->count++] = *port;
    return true;
}

static bool add_all(struct ports *ports, const json_t *texts, bool published, struct err *err)
{
    if (json_array_size(texts) > PORTS_MAX)
        return err_set(err, ERR_USAGE, "name fewer", "--%s takes at most %d ports",
                       published ? "publish" : "connect", PORTS_MAX);
    JSON_EACH (i, text, texts) {
        struct port port = {.published = published, .listeners = {-1, -1}};

        if (!parse(json_string_value(text), &port, err) || !add(ports, &port, err))
            return false;
    }
    return true;
}

/* A host may lack IPv6. But if another server has the port there, `localhost` would lead to it. */
static bool listen_on_host(struct port *port, struct err *err)
{
    for (size_t i = 0; i < COUNT(LOOPBACK_FAMILIES); i++) {
        const int family = LOOPBACK_FAMILIES[i];
        AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

        if (fd >= 0 && port_listen(fd, family, port->host)) {
            port->listeners[i] = MOVE_FD(fd);
        } else if (family == AF_INET || errno == EADDRINUSE) {
            err_errno(err, "cannot publish on port %u of the host's loopback", port->host);
            return err_hint(err, "choose a free port above 1023 for the host: --publish PORT:%u",
                            port->inside);
        }
    }
    return true;
}

bool ports_open(const json_t *publish, const json_t *connect, struct ports *out, struct err *err)
{
    if (!add_all(out, publish, true, err) || !add_all(out, connect, false, err))
        return false;
    for (size_t i = 0; i < out->count; i++)
        if (out->at[i].published && !listen_on_host(&out->at[i], err))
            return false;
    return true;
}

void ports_drop(struct ports *ports)
{
    for (; ports->count; ports->count--)
        for (size_t i = 0; i < COUNT(LOOPBACK_FAMILIES); i++)
            fd_drop(&ports->at[ports->count - 1].listeners[i]);
}

void ports_declare(const struct ports *ports, json_t *request)
{
    for (const struct port *port = ports->at; port < ports->at + ports->count; port++) {
        const char *key = port->published ? "publish" : "connect";

        if (!json_object_get(request, key))
            json_object_set_new(request, key, json_array());
        json_array_append_new(json_object_get(request, key), json_integer(port->host));
    }
}
