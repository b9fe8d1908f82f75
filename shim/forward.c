/* Bytes move by splice, so they are not copied. All connections share one pipe; a direction keeps
 * it only while its receiver is slow. */
#include "shim/forward.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/list.h"
#include "base/loop.h"
#include "shim/own_task.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define SHARED_HINT                                                                                \
    "give the sandbox no network (--network none), or pass --shared-network if all who can reach " \
    "its loopback may use the task's grants"

enum {
    BRIDGES_MAX = 1024, /* further connections wait in the listen queue */
    PIPE_BYTES = 256 << 10,
    SEND_BUFFER_BYTES = 1 << 20,
    REQUEST_DISCARD_BYTES = 16 << 10,
};

struct conduit {
    int read, write;
};

static const struct conduit NO_CONDUIT = {-1, -1};

/* One socket of a bridge, and the bytes on their way out of it. */
struct side {
    int fd;
    struct watch watch;
    struct conduit conduit;
    size_t held;   /* read from this side, and not yet taken by the other */
    bool finished; /* nothing more is read from it */
    bool drained;  /* it finished because its peer had sent everything */
    struct side *other;
    struct bridge *bridge;
};

/* A client's connection to the port, and the connection to the broker that it is joined to. */
struct bridge {
    struct side client, broker;
    struct list waiting; /* while there is no connection to the broker */
    int64_t give_up_at;
};

static struct {
    int listener;
    struct watch accepting;
    struct conduit spare;
    size_t bridge_count;
    struct list waiting;
    struct timer retry; /* connects the waiting bridges, and accepts again after a failure */
} forwarder = {.spare = {-1, -1}};

static watch_fn admit, serve;
static timer_fn retry;

static void conduit_close(struct conduit *conduit)
{
    fd_drop(&conduit->read);
    fd_drop(&conduit->write);
}

static bool conduit_open(struct conduit *conduit)
{
    int fds[2];

    if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return false;
    (void)fcntl(fds[1], F_SETPIPE_SZ, PIPE_BYTES);
    *conduit = (struct conduit){fds[0], fds[1]};
    return true;
}

static void resume_accepting(void)
{
    if (forwarder.bridge_count < BRIDGES_MAX &&
        !watch_start(&forwarder.accepting, forwarder.listener, EPOLLIN, admit, IGNORE_ERR))
        timer_after(&forwarder.retry, RESTART_POLL_MS, retry);
}

static void side_close(struct side *side)
{
    watch_stop(&side->watch);
    fd_drop(&side->fd);
    conduit_close(&side->conduit);
}

static void bridge_close(struct bridge *bridge)
{
    side_close(&bridge->client);
    side_close(&bridge->broker);
    list_remove(&bridge->waiting);
    free(bridge);
    forwarder.bridge_count--;
    resume_accepting();
}

/* With nothing to wait for, a socket is not watched: epoll would report its hang-up forever. */
static bool side_watch(struct side *side)
{
    uint32_t events =
        (side->finished || side->held ? 0 : EPOLLIN) | (side->other->held ? EPOLLOUT : 0);

    if (!events)
        watch_stop(&side->watch);
    return !events || watch_start(&side->watch, side->fd, events, serve, IGNORE_ERR);
}

static void bridge_settle(struct bridge *bridge)
{
    if ((bridge->client.finished && bridge->broker.finished) || !side_watch(&bridge->client) ||
        !side_watch(&bridge->broker))
        bridge_close(bridge);
}

/* Ends one direction. The other goes on: a refusal may arrive while an upload is cut short. */
static void finish(struct side *from)
{
    conduit_close(&from->conduit);
    from->held = 0;
    from->finished = true;
    /* A drained socket is about to be closed, which tells its peer the same. */
    if (!from->other->drained)
        (void)shutdown(from->other->fd, SHUT_WR);
}

static void release_conduit(struct side *from)
{
    if (forwarder.spare.read < 0) {
        forwarder.spare = from->conduit;
        from->conduit = NO_CONDUIT;
    }
    conduit_close(&from->conduit);
}

static void deliver(struct side *from)
{
    ssize_t sent =
        splice(from->conduit.read, NULL, from->other->fd, NULL, from->held, SPLICE_F_NONBLOCK);

    if (sent > 0)
        from->held -= (size_t)sent;
    if (from->held == 0)
        release_conduit(from);
    else if (sent < 0 && errno != EAGAIN && errno != EINTR)
        finish(from);
}

static void receive(struct side *from)
{
    if (forwarder.spare.read < 0 && !conduit_open(&forwarder.spare)) {
        finish(from);
        return;
    }
    ssize_t got =
        splice(from->fd, NULL, forwarder.spare.write, NULL, PIPE_BYTES, SPLICE_F_NONBLOCK);
    if (got > 0) {
        from->held = (size_t)got;
        from->conduit = forwarder.spare;
        forwarder.spare = NO_CONDUIT;
        deliver(from);
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
        from->drained = got == 0;
        finish(from);
    }
}

static void serve(struct watch *watch)
{
    struct side *side = OWNER(watch, side, watch);

    if (side->other->held && (watch->happened & ~(uint32_t)EPOLLIN))
        deliver(side->other);
    if (!side->finished && !side->held && (watch->happened & ~(uint32_t)EPOLLOUT))
        receive(side);
    bridge_settle(side->bridge);
}

/* The client speaks HTTP, so it can be told why there is no broker. */
static void refuse(int client, const struct err *cause)
{
    json_auto_t *problem =
        json_pack("{s:s, s:o, s:o}", "error", err_name(ERR_UNAVAILABLE), "message",
                  json_text(cause->message), "hint", json_text(cause->hint));
    char request[REQUEST_DISCARD_BYTES];
    AUTO(buf) body = {0};
    AUTO(buf) reply = {0};

    buf_add_json(&body, problem);
    buf_printf(&reply,
               "HTTP/1.1 503 Service Unavailable\r\nChit-Error: %s\r\nConnection: close\r\n"
               "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
               err_name(ERR_UNAVAILABLE), body.len, buf_text(&body));
    /* Closing over unread input would reset the connection. */
    (void)recv(client, request, sizeof request, 0);
    (void)send(client, reply.data, reply.len, MSG_NOSIGNAL);
}

static void bridge_connect(struct bridge *bridge)
{
    struct err cause;

    if (unix_connect(task_paths()->socket, &bridge->broker.fd, &cause)) {
        (void)setsockopt(bridge->broker.fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES},
                         sizeof(int));
        list_remove(&bridge->waiting);
        bridge_settle(bridge);
        return;
    }
    bool may_return = errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN;
    if (may_return)
        err_hint(&cause, "check that the broker is running: chit status");
    if (task_check_alive(&cause) && may_return && clock_boot() < bridge->give_up_at) {
        timer_after(&forwarder.retry, RESTART_POLL_MS, retry);
        return;
    }
    refuse(bridge->client.fd, &cause);
    bridge_close(bridge);
}

static void admit(struct watch *watch)
{
    int fd = accept4(forwarder.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0) {
        /* Without descriptors or memory to accept with, the listener would stay ready forever. */
        if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
            watch_stop(watch);
            timer_after(&forwarder.retry, RESTART_POLL_MS, retry);
        }
        return;
    }
    struct bridge *bridge = NEW(bridge);
    *bridge = (struct bridge){
        .client = {.fd = fd, .conduit = NO_CONDUIT, .other = &bridge->broker, .bridge = bridge},
        .broker = {.fd = -1, .conduit = NO_CONDUIT, .other = &bridge->client, .bridge = bridge},
        .give_up_at = clock_boot() + RESTART_WAIT_MS,
    };
    list_append(&forwarder.waiting, &bridge->waiting);
    if (++forwarder.bridge_count == BRIDGES_MAX)
        watch_stop(watch);
    bridge_connect(bridge);
}

static void retry(UNUSED struct timer *timer)
{
    LIST_EACH (bridge, &forwarder.waiting, bridge, waiting)
        bridge_connect(bridge);
    resume_accepting();
}

static bool check_only_loopback(struct err *err)
{
    struct ifaddrs *all;
    bool alone = true;

    if (getifaddrs(&all) < 0) {
        err_errno(err, "cannot list the network interfaces");
        return err_hint(err, SHARED_HINT);
    }
    /* Some kernels put tunnel devices, which are down, into every new namespace. */
    for (const struct ifaddrs *one = all; one && alone; one = one->ifa_next)
        if ((one->ifa_flags & IFF_UP) && !(one->ifa_flags & IFF_LOOPBACK))
            alone = err_set(err, ERR_FORBIDDEN, SHARED_HINT,
                            "this network namespace has more than loopback (%s), so others may "
                            "reach the proxy port",
                            one->ifa_name);
    freeifaddrs(all);
    return alone;
}

/* Loopback starts down in a new namespace. Raising it needs a right that a sandbox may lack. */
static bool raise_loopback(int fd, struct err *err)
{
    struct ifreq request = {.ifr_name = "lo"};

    if (ioctl(fd, SIOCGIFFLAGS, &request) < 0 || (request.ifr_flags & IFF_UP))
        return true;
    request.ifr_flags |= IFF_UP;
    return ioctl(fd, SIOCSIFFLAGS, &request) == 0 ||
           err_set(err, ERR_UNAVAILABLE, "bring it up when the sandbox starts: ip link set lo up",
                   "the loopback interface is down");
}

bool forward_listen(bool shared, unsigned *port, struct err *err)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;

    if (fd < 0)
        return err_errno(err, "cannot open the proxy port");
    if ((!shared && !check_only_loopback(err)) || !raise_loopback(fd, err))
        return false;
    /* Accepted sockets inherit TCP_NODELAY. Without it a TLS handshake takes 45 ms longer. */
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, len) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &len) < 0)
        return err_errno(err, "cannot open the proxy port");
    *port = ntohs(address.sin_port);
    forwarder.listener = MOVE_FD(fd);
    return true;
}

bool forward_start(struct err *err)
{
    return watch_start(&forwarder.accepting, forwarder.listener, EPOLLIN, admit, err);
}
