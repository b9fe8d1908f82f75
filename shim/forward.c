/* One thread and one epoll set. Bytes move by splice, so they are not copied. All connections
 * share one pipe; a direction keeps it only while its receiver is slow. */
#include "shim/forward.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "shim/own_task.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    LINKS_MAX = 1024, /* further connections wait in the listen queue */
    PIPE_BYTES = 256 << 10,
    SEND_BUFFER_BYTES = 1 << 20,
    EVENTS_AT_ONCE = 64,
    REQUEST_DISCARD_BYTES = 16 << 10,
};

struct conduit {
    int read, write;
};

static const struct conduit NO_CONDUIT = {-1, -1};

/* One socket of a link, and the bytes on their way out of it. */
struct end {
    int fd;
    uint32_t watched;
    struct conduit conduit;
    size_t held; /* read from this end, and not yet taken by the other */
    bool finished;
    struct end *other;
    struct link *link; /* NULL for the listener */
};

struct link {
    struct end client, broker;
    int64_t give_up_at; /* while there is no connection to the broker */
    LIST_ENTRY(link) entry;
};

LIST_HEAD(links, link);

struct forwarder {
    int epoll;
    struct end listener;
    struct conduit spare;
    /* Closed links are freed between batches, since a later event of a batch may name them. */
    struct links open, waiting, closed;
    size_t link_count;
    int64_t retry_at;
    bool starved; /* accept failed for want of descriptors or memory */
};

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

/* With nothing to wait for, a socket leaves the set: epoll would report its hang-up forever. */
static bool watch(const struct forwarder *forwarder, struct end *end, uint32_t events)
{
    int operation = !events ? EPOLL_CTL_DEL : end->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = end};

    if (events != end->watched && epoll_ctl(forwarder->epoll, operation, end->fd, &event) < 0)
        return false;
    end->watched = events;
    return true;
}

static void link_move(struct link *link, struct links *list)
{
    LIST_REMOVE(link, entry);
    LIST_INSERT_HEAD(list, link, entry);
}

static void link_close(struct forwarder *forwarder, struct link *link)
{
    fd_drop(&link->client.fd);
    fd_drop(&link->broker.fd);
    conduit_close(&link->client.conduit);
    conduit_close(&link->broker.conduit);
    link_move(link, &forwarder->closed);
    forwarder->link_count--;
}

static uint32_t wanted_events(const struct end *end)
{
    return (end->finished || end->held ? 0 : EPOLLIN) | (end->other->held ? EPOLLOUT : 0);
}

static void link_settle(struct forwarder *forwarder, struct link *link)
{
    if ((link->client.finished && link->broker.finished) ||
        !watch(forwarder, &link->client, wanted_events(&link->client)) ||
        !watch(forwarder, &link->broker, wanted_events(&link->broker)))
        link_close(forwarder, link);
}

/* Ends one direction. The other goes on: a refusal may arrive while an upload is cut short. */
static void finish(struct end *from)
{
    conduit_close(&from->conduit);
    from->held = 0;
    from->finished = true;
    (void)shutdown(from->other->fd, SHUT_WR);
}

static void release_conduit(struct forwarder *forwarder, struct end *from)
{
    if (forwarder->spare.read < 0) {
        forwarder->spare = from->conduit;
        from->conduit = NO_CONDUIT;
    }
    conduit_close(&from->conduit);
}

static void deliver(struct forwarder *forwarder, struct end *from)
{
    ssize_t sent =
        splice(from->conduit.read, NULL, from->other->fd, NULL, from->held, SPLICE_F_NONBLOCK);

    if (sent > 0)
        from->held -= (size_t)sent;
    if (from->held == 0)
        release_conduit(forwarder, from);
    else if (sent < 0 && errno != EAGAIN && errno != EINTR)
        finish(from);
}

static void receive(struct forwarder *forwarder, struct end *from)
{
    if (forwarder->spare.read < 0 && !conduit_open(&forwarder->spare)) {
        finish(from);
        return;
    }
    ssize_t got =
        splice(from->fd, NULL, forwarder->spare.write, NULL, PIPE_BYTES, SPLICE_F_NONBLOCK);
    if (got > 0) {
        from->held = (size_t)got;
        from->conduit = forwarder->spare;
        forwarder->spare = NO_CONDUIT;
        deliver(forwarder, from);
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
        finish(from);
    }
}

static void serve(struct forwarder *forwarder, struct end *end, uint32_t events)
{
    if (end->fd < 0)
        return;
    if (end->other->held && (events & ~(uint32_t)EPOLLIN))
        deliver(forwarder, end->other);
    if (!end->finished && !end->held && (events & ~(uint32_t)EPOLLOUT))
        receive(forwarder, end);
    link_settle(forwarder, end->link);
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

static void link_connect(struct forwarder *forwarder, struct link *link)
{
    struct err cause;

    if (unix_connect(task_paths()->socket, &link->broker.fd, &cause)) {
        (void)setsockopt(link->broker.fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES},
                         sizeof(int));
        link_move(link, &forwarder->open);
        link_settle(forwarder, link);
        return;
    }
    bool may_return = errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN;
    if (may_return)
        err_hint(&cause, "check that the broker is running: chit status");
    if (task_check_alive(&cause) && may_return && clock_boot() < link->give_up_at)
        return;
    refuse(link->client.fd, &cause);
    link_close(forwarder, link);
}

static void admit(struct forwarder *forwarder)
{
    AUTO_CLOSE int fd = -1;

    fd = accept4(forwarder->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct link *link = fd >= 0 ? malloc(sizeof *link) : NULL;
    if (!link) {
        forwarder->starved = errno != EAGAIN && errno != ECONNABORTED && errno != EINTR;
        return;
    }
    *link = (struct link){
        .client = {.fd = MOVE_FD(fd), .conduit = NO_CONDUIT, .other = &link->broker, .link = link},
        .broker = {.fd = -1, .conduit = NO_CONDUIT, .other = &link->client, .link = link},
        .give_up_at = clock_boot() + RESTART_WAIT_MS,
    };
    LIST_INSERT_HEAD(&forwarder->waiting, link, entry);
    forwarder->link_count++;
    link_connect(forwarder, link);
}

static bool must_retry(const struct forwarder *forwarder)
{
    return forwarder->starved || !LIST_EMPTY(&forwarder->waiting);
}

static void retry(struct forwarder *forwarder)
{
    if (!must_retry(forwarder) || clock_boot() < forwarder->retry_at)
        return;
    forwarder->retry_at = clock_boot() + RESTART_POLL_MS;
    forwarder->starved = false;
    for (struct link *link = LIST_FIRST(&forwarder->waiting), *next; link; link = next) {
        next = LIST_NEXT(link, entry);
        link_connect(forwarder, link);
    }
}

static void free_closed(struct forwarder *forwarder)
{
    for (struct link *link = LIST_FIRST(&forwarder->closed), *next; link; link = next) {
        next = LIST_NEXT(link, entry);
        free(link);
    }
    LIST_INIT(&forwarder->closed);
}

bool forwarder_run(struct forwarder *forwarder, struct err *err)
{
    struct epoll_event events[EVENTS_AT_ONCE];

    for (bool woken = false; !woken;) {
        bool has_room = forwarder->link_count < LINKS_MAX && !forwarder->starved;
        if (!watch(forwarder, &forwarder->listener, has_room ? EPOLLIN : 0))
            return err_errno(err, "cannot watch the proxy port");
        int count = epoll_wait(forwarder->epoll, events, EVENTS_AT_ONCE,
                               must_retry(forwarder) ? RESTART_POLL_MS : -1);
        if (count < 0 && errno != EINTR)
            return err_errno(err, "cannot wait for connections");
        for (int i = 0; i < count; i++) {
            struct end *end = events[i].data.ptr;

            if (!end)
                woken = true;
            else if (!end->link)
                admit(forwarder);
            else
                serve(forwarder, end, events[i].events);
        }
        retry(forwarder);
        free_closed(forwarder);
    }
    return true;
}

bool forwarder_wake_on(struct forwarder *forwarder, int fd, struct err *err)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = NULL};

    return epoll_ctl(forwarder->epoll, EPOLL_CTL_ADD, fd, &event) == 0 ||
           err_errno(err, "cannot watch descriptor %d", fd);
}

bool forwarder_open(int listener, struct forwarder **out, struct err *err)
{
    AUTO_CLOSE int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct forwarder *forwarder = epoll >= 0 ? malloc(sizeof *forwarder) : NULL;

    if (!forwarder)
        return err_errno(err, "cannot start forwarding");
    *forwarder = (struct forwarder){
        .epoll = MOVE_FD(epoll), .listener = {.fd = listener}, .spare = NO_CONDUIT};
    *out = forwarder;
    return true;
}

void forwarder_drop(struct forwarder **slot)
{
    struct forwarder *forwarder = MOVE(*slot);

    if (!forwarder)
        return;
    while (!LIST_EMPTY(&forwarder->open))
        link_close(forwarder, LIST_FIRST(&forwarder->open));
    while (!LIST_EMPTY(&forwarder->waiting))
        link_close(forwarder, LIST_FIRST(&forwarder->waiting));
    free_closed(forwarder);
    conduit_close(&forwarder->spare);
    fd_drop(&forwarder->epoll);
    free(forwarder);
}
