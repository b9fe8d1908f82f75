#include "shim/loopback.h"

#include "base/file.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#define SHARED_HINT                                                                                \
    "give the sandbox no network (--network none), or pass --shared-network if all who can reach " \
    "its loopback may use the task's grants"

bool loopback_check_alone(struct err *err)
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
bool loopback_raise(struct err *err)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo"};

    if (ioctl(fd, SIOCGIFFLAGS, &request) < 0 || (request.ifr_flags & IFF_UP))
        return true;
    request.ifr_flags |= IFF_UP;
    return ioctl(fd, SIOCSIFFLAGS, &request) == 0 ||
           err_set(err, ERR_UNAVAILABLE, "bring it up when the sandbox starts: ip link set lo up",
                   "the loopback interface is down");
}

void loopback_add_address(uint32_t address)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const struct sockaddr_in alias = {.sin_family = AF_INET, .sin_addr = {htonl(address)}};
    struct ifreq request = {.ifr_name = "lo:chit"};

    memcpy(&request.ifr_addr, &alias, sizeof alias);
    (void)ioctl(fd, SIOCSIFADDR, &request);
}

int loopback_listen(int type, uint32_t address, unsigned port)
{
    int fd = socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const struct sockaddr_in local = {
        .sin_family = AF_INET, .sin_port = htons((uint16_t)port), .sin_addr = {htonl(address)}};

    if (type == SOCK_STREAM) {
        /* Accepted sockets inherit TCP_NODELAY. Without it a TLS handshake takes 45 ms longer. */
        (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        (void)setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){port != 0}, sizeof(int));
    }
    if (fd < 0 || (bind(fd, (const struct sockaddr *)&local, sizeof local) == 0 &&
                   (type != SOCK_STREAM || listen(fd, SOMAXCONN) == 0)))
        return fd;
    const int cause = errno;
    fd_drop(&fd);
    errno = cause;
    return -1;
}

unsigned loopback_port(int fd)
{
    struct sockaddr_in local = {0};

    (void)getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local});
    return ntohs(local.sin_port);
}
