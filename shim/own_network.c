#include "shim/own_network.h"

#include "base/file.h"
#include "shim/host_table.h"
#include "shim/isolate.h"
#include "shim/loopback.h"

#include <arpa/nameser.h>
#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    FIRST_COMMAND_PID = 2, /* after the sandbox's own init */
    SOCKET_TABLE_MAX = 4096,
};

static bool in_use;

static bool is_denied_dns_port(void)
{
    AUTO_CLOSE int fd = loopback_listen(SOCK_DGRAM, INADDR_ANY, NS_DEFAULTPORT);

    return fd < 0 && errno == EACCES;
}

/* Each table has a heading, and then a line with a colon for each socket. */
static bool has_sockets(void)
{
    static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6", "/proc/net/udp",
                                         "/proc/net/udp6"};

    for (size_t i = 0; i < COUNT(tables); i++) {
        AUTO(buf) table = {0};

        if (access(tables[i], F_OK) == 0 &&
            (!file_read(tables[i], SOCKET_TABLE_MAX, &table, IGNORE_ERR) ||
             strchr(buf_text(&table), ':')))
            return true;
    }
    return false;
}

/* A user namespace would take away root's powers, and those of setuid programs. */
static bool loses_nothing(void)
{
    return getuid() != 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 &&
           getpid() <= FIRST_COMMAND_PID && access("/proc/self/uid_map", W_OK) == 0 &&
           loopback_check_alone(IGNORE_ERR) && is_denied_dns_port() && !has_sockets();
}

bool own_network_try(bool known, struct err *err)
{
    const struct isolation ids = {.uid = getuid(), .gid = getgid()};

    if ((!known && !loses_nothing()) || unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0)
        return true;
    if (!isolation_keep_ids(&ids))
        return err_errno(err, "cannot map the user into the sandbox's network");
    own_network_adopt();
    return true;
}

void own_network_adopt(void)
{
    in_use = true;
    /* A new user namespace fills the bounding set again. */
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    /* With no address but 127.0.0.1, glibc fails an IPv4 look-up that has AI_ADDRCONFIG. */
    if (loopback_raise(IGNORE_ERR))
        loopback_add_address(HOSTS_NETWORK - 1);
}

bool own_network_is_in_use(void)
{
    return in_use;
}

void own_network_keep_only(uint32_t capabilities)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    const struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
        {.effective = capabilities, .permitted = capabilities}};

    if (in_use)
        (void)syscall(SYS_capset, &header, sets);
}
