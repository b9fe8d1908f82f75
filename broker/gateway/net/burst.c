#include "broker/gateway/net/burst.h"

#include <sys/param.h>
#include <sys/socket.h>

enum { HELD_MAX = 64 << 10, PIECES_MAX = 32 };

static bool hold(struct burst *burst, const giovec_t *pieces, int count, size_t len)
{
    if ((!burst->head_first && burst->promised <= len) || burst->held.len + len > HELD_MAX)
        return false;
    for (int i = 0; i < count; i++)
        buf_add(&burst->held, pieces[i].iov_base, pieces[i].iov_len);
    return true;
}

/* Returns only once some of the new bytes have gone, or the socket is full: the daemon's epoll is
 * edge-triggered, so it must not be told to wait while there is room. */
static ssize_t send_after_held(struct burst *burst, const giovec_t *pieces, int count)
{
    struct iovec all[1 + PIECES_MAX];
    struct msghdr message = {.msg_iov = all, .msg_iovlen = 1 + (size_t)count};

    for (int i = 0; i < count; i++)
        all[1 + i] = (struct iovec){pieces[i].iov_base, pieces[i].iov_len};
    for (;;) {
        size_t held = burst->held.len;

        all[0] = (struct iovec){burst->held.data, held};
        ssize_t sent = sendmsg(burst->fd, &message, MSG_NOSIGNAL);
        if (sent <= 0)
            return sent;
        buf_consume(&burst->held, (size_t)sent);
        if ((size_t)sent > held)
            return sent - (ssize_t)held;
    }
}

ssize_t burst_push(gnutls_transport_ptr_t transport, const giovec_t *pieces, int count)
{
    struct burst *burst = transport;
    size_t len = 0;

    count = MIN(count, PIECES_MAX);
    for (int i = 0; i < count; i++)
        len += pieces[i].iov_len;
    ssize_t taken =
        hold(burst, pieces, count, len) ? (ssize_t)len : send_after_held(burst, pieces, count);
    if (taken > 0) {
        burst->head_first = false;
        burst->promised -= MIN(burst->promised, (size_t)taken);
    }
    return taken;
}

void burst_attach(struct burst *burst, gnutls_session_t session, int fd)
{
    burst->fd = fd;
    gnutls_transport_set_ptr2(session, gnutls_transport_get_ptr(session), burst);
    gnutls_transport_set_vec_push_function(session, burst_push);
}

void burst_drop(struct burst *burst)
{
    buf_drop(&burst->held);
}
