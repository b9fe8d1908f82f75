/* Bytes move by splice, so they are not copied. All connections share one pipe; a direction keeps
 * it only while its receiver is slow. */
#include "base/bridge.h"

#include "base/file.h"
#include "base/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PIPE_BYTES = 256 << 10 };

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

struct bridge {
    struct side near, far;
    bridge_closed_fn *closed;
};

static struct conduit spare = {-1, -1};

static watch_fn serve;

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

static void side_close(struct side *side)
{
    watch_stop(&side->watch);
    fd_drop(&side->fd);
    conduit_close(&side->conduit);
}

static void bridge_close(struct bridge *bridge)
{
    side_close(&bridge->near);
    side_close(&bridge->far);
    bridge->closed();
    free(bridge);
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
    if ((bridge->near.finished && bridge->far.finished) || !side_watch(&bridge->near) ||
        !side_watch(&bridge->far))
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
    if (spare.read < 0) {
        spare = from->conduit;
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
    if (spare.read < 0 && !conduit_open(&spare)) {
        finish(from);
        return;
    }
    ssize_t got = splice(from->fd, NULL, spare.write, NULL, PIPE_BYTES, SPLICE_F_NONBLOCK);
    if (got > 0) {
        from->held = (size_t)got;
        from->conduit = spare;
        spare = NO_CONDUIT;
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

void bridge_start(int near, int far, bridge_closed_fn *closed)
{
    struct bridge *bridge = NEW(bridge);

    *bridge = (struct bridge){
        .near = {.fd = near, .conduit = NO_CONDUIT, .other = &bridge->far, .bridge = bridge},
        .far = {.fd = far, .conduit = NO_CONDUIT, .other = &bridge->near, .bridge = bridge},
        .closed = closed,
    };
    bridge_settle(bridge);
}
