#include "broker/gateway/http/kept_sockets.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/text.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/param.h>
#include <unistd.h>

enum { SAFE_IDLE_MIN = 100, SAFE_IDLE_MAX = 30 * SECOND_MS, IDLE_ORIGINS_MAX = 1024 };

struct kept_socket {
    struct list node;
    int fd;
    int local_port; /* 0 until it is needed and the socket is connected */
};

struct idle_origin {
    char *origin;
    int64_t longest; /* in ms, that one of its connections was seen to idle and stay open */
};

static struct list sockets;
static ARRAY(struct idle_origin) origins;

curl_socket_t kept_socket_open(const struct curl_sockaddr *address)
{
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);

    if (fd < 0)
        return CURL_SOCKET_BAD;
    struct kept_socket *opened = NEW(kept_socket);
    opened->fd = fd;
    list_append(&sockets, &opened->node);
    return fd;
}

int kept_socket_close(UNUSED void *unused, curl_socket_t fd)
{
    LIST_EACH (known, &sockets, kept_socket, node) {
        if (known->fd == fd) {
            list_remove(&known->node);
            free(known);
        }
    }
    return close(fd);
}

static int local_port_of(struct kept_socket *known)
{
    struct sockaddr_in6 address = {0}; /* an IPv4 address has its port in the same place */
    socklen_t len = sizeof address;

    if (!known->local_port && getsockname(known->fd, (struct sockaddr *)&address, &len) == 0)
        known->local_port = ntohs(address.sin6_port);
    return known->local_port;
}

/* For how many ms the server has been silent. -1 if it has closed or sent something unasked, or if
 * the connection cannot be told from another. */
static int64_t idle_time(int local_port)
{
    struct tcp_info info;
    socklen_t len = sizeof info;
    int fd = -1, matches = 0; /* connections to different servers can share a local port */

    LIST_EACH (known, &sockets, kept_socket, node) {
        if (local_port_of(known) == local_port) {
            fd = known->fd;
            matches++;
        }
    }
    if (matches != 1 || poll(&(struct pollfd){fd, POLLIN | POLLRDHUP, 0}, 1, 0) != 0 ||
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len) != 0)
        return -1;
    return info.tcpi_last_data_recv;
}

static int64_t *longest_idle(const char *origin)
{
    for (size_t i = 0; i < origins.count; i++)
        if (text_equal(origins.at[i].origin, origin))
            return &origins.at[i].longest;
    if (origins.count == IDLE_ORIGINS_MAX)
        while (origins.count)
            free(origins.at[--origins.count].origin);
    ARRAY_ADD(&origins, (struct idle_origin){xstrdup(origin)});
    return &origins.at[origins.count - 1].longest;
}

/* Every server closes a connection that has idled for long enough, and a request that meets that
 * close on its way is lost. So one that cannot be repeated stays well within what was seen to be
 * safe. */
bool kept_socket_is_fit(int local_port, const char *origin, bool repeatable)
{
    int64_t idle = idle_time(local_port), *longest = longest_idle(origin);
    int64_t safe = MIN(MAX(*longest / 2, SAFE_IDLE_MIN), SAFE_IDLE_MAX);

    *longest = MAX(*longest, idle);
    return idle >= 0 && (repeatable || idle <= safe);
}
