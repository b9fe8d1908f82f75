#include "broker/gateway/net/gateway_loop.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

enum { EVENTS_PER_WAIT = 128 };

struct watch {
    loop_handler *handler;
    void *arg;
    uint32_t generation; /* tells an event for a closed descriptor from one for its successor */
};

static struct {
    int epoll;
    struct watch *watches; /* by descriptor */
    size_t count;
    int64_t now;
} loop = {.epoll = -1};

bool loop_open(struct err *err)
{
    loop.epoll = epoll_create1(EPOLL_CLOEXEC);
    loop.now = clock_boot();
    return loop.epoll >= 0 || err_errno(err, "cannot create an epoll set");
}

void loop_close(void)
{
    fd_drop(&loop.epoll);
    free(MOVE(loop.watches));
    loop.count = 0;
}

static bool make_room(size_t fd)
{
    if (fd < loop.count)
        return true;
    size_t count = (fd + 1) * 2;
    struct watch *watches = realloc(loop.watches, count * sizeof *watches);
    if (!watches)
        return false;
    memset(watches + loop.count, 0, (count - loop.count) * sizeof *watches);
    loop.watches = watches;
    loop.count = count;
    return true;
}

bool loop_watch(int fd, uint32_t events, loop_handler *handler, void *arg)
{
    if (fd < 0 || !make_room((size_t)fd))
        return false;
    struct watch *watch = &loop.watches[fd];
    struct epoll_event event = {events, {.u64 = (uint64_t)watch->generation << 32 | (uint32_t)fd}};
    if (epoll_ctl(loop.epoll, watch->handler ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event) != 0)
        return false;
    watch->handler = handler;
    watch->arg = arg;
    return true;
}

void loop_forget(int fd)
{
    if (fd < 0 || (size_t)fd >= loop.count || !loop.watches[fd].handler)
        return;
    (void)epoll_ctl(loop.epoll, EPOLL_CTL_DEL, fd, NULL);
    loop.watches[fd] = (struct watch){.generation = loop.watches[fd].generation + 1};
}

void loop_wait(int timeout)
{
    struct epoll_event events[EVENTS_PER_WAIT];
    int count = epoll_wait(loop.epoll, events, EVENTS_PER_WAIT, timeout);

    loop.now = clock_boot();
    for (int i = 0; i < count; i++) {
        int fd = (int)(events[i].data.u64 & UINT32_MAX);
        const struct watch *watch = &loop.watches[fd];

        if (watch->handler && watch->generation == events[i].data.u64 >> 32)
            watch->handler(watch->arg, fd, events[i].events);
    }
}

int64_t loop_now(void)
{
    return loop.now;
}
