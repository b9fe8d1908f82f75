#include "shim/listen.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#define SHARED_HINT                                                                                \
    "give the sandbox no network (--network none), or pass --shared-network if all who can reach " \
    "its loopback may use the task's grants"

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

bool listen_on_loopback(bool shared, int *listener, unsigned *port, struct err *err)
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
    *listener = MOVE_FD(fd);
    return true;
}
