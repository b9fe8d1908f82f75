#include "broker/gateway/http/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

struct upstream_socket {
    LIST_ENTRY(upstream_socket) entry;
    int fd;
    int local_port; /* 0 until it is needed and the socket is connected */
};

static LIST_HEAD(, upstream_socket) sockets;

curl_socket_t sockets_open(const struct curl_sockaddr *address)
{
    AUTO_CLOSE int fd =
        socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    struct upstream_socket *opened = fd < 0 ? NULL : calloc(1, sizeof *opened);

    if (!opened)
        return CURL_SOCKET_BAD;
    opened->fd = MOVE_FD(fd);
    LIST_INSERT_HEAD(&sockets, opened, entry);
    return opened->fd;
}

int sockets_close(void *unused, curl_socket_t fd)
{
    struct upstream_socket *closed = LIST_FIRST(&sockets);

    (void)unused;
    while (closed && closed->fd != fd)
        closed = LIST_NEXT(closed, entry);
    if (closed)
        LIST_REMOVE(closed, entry);
    free(closed);
    return close(fd);
}

static int local_port_of(struct upstream_socket *known)
{
    struct sockaddr_in6 address = {0}; /* an IPv4 address has its port in the same place */
    socklen_t len = sizeof address;

    if (!known->local_port && getsockname(known->fd, (struct sockaddr *)&address, &len) == 0)
        known->local_port = ntohs(address.sin6_port);
    return known->local_port;
}

int64_t socket_idle_time(int local_port)
{
    struct tcp_info info;
    socklen_t len = sizeof info;
    int fd = -1, matches = 0; /* connections to different servers can share a local port */

    for (struct upstream_socket *at = LIST_FIRST(&sockets); at; at = LIST_NEXT(at, entry)) {
        if (local_port_of(at) == local_port) {
            fd = at->fd;
            matches++;
        }
    }
    if (matches != 1 || poll(&(struct pollfd){fd, POLLIN | POLLRDHUP, 0}, 1, 0) != 0 ||
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len) != 0)
        return -1;
    return info.tcpi_last_data_recv;
}
