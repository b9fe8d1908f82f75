#include "broker/sandbox/seccomp.h"

#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* They fail as on a kernel without them, which programs expect. */
static const int ABSENT[] = {
    /* io_uring can open sockets without passing this filter. */
    SCMP_SYS(io_uring_setup),
    /* The session keyring is inherited from outside. */
    SCMP_SYS(keyctl),
    SCMP_SYS(add_key),
    SCMP_SYS(request_key),
    /* Much of the kernel, and no use to an agent. */
    SCMP_SYS(bpf),
    SCMP_SYS(perf_event_open),
    SCMP_SYS(userfaultfd),
    SCMP_SYS(syslog),
};

/* A network namespace does not confine every family: vsock, for one, reaches the hypervisor. */
static int deny_families(scmp_filter_ctx filter, int call)
{
    int result =
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), call, 1, SCMP_A0(SCMP_CMP_GT, AF_NETLINK));

    for (unsigned family = 0; family < AF_NETLINK && result == 0; family++)
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
            result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), call, 1,
                                      SCMP_A0(SCMP_CMP_EQ, family));
    return result;
}

/* The kernel reads only the low half of an ioctl's request. */
static int deny_ioctl(scmp_filter_ctx filter, unsigned request)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ioctl), 1,
                            SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, request));
}

/* Root owns the cgroup files, and a new cgroup namespace would let its sandbox mount them. The
 * flags of clone3 cannot be inspected, and the C library does without it. */
static bool deny_cgroup_namespaces(scmp_filter_ctx filter)
{
    const struct scmp_arg_cmp asks = SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_NEWCGROUP, CLONE_NEWCGROUP);

    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(unshare), 1, asks) == 0 &&
           seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), 1, asks) == 0 &&
           seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0) == 0;
}

/* Calls of another architecture, which would pass these rules, kill the process. */
static bool add_rules(scmp_filter_ctx filter)
{
    for (size_t i = 0; i < COUNT(ABSENT); i++)
        if (seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), ABSENT[i], 0) != 0)
            return false;
    return deny_families(filter, SCMP_SYS(socket)) == 0 &&
           deny_families(filter, SCMP_SYS(socketpair)) == 0 && deny_ioctl(filter, TIOCSTI) == 0 &&
           deny_ioctl(filter, TIOCLINUX) == 0 && (getuid() != 0 || deny_cgroup_namespaces(filter));
}

bool filter_build(int *out, struct err *err)
{
    AUTO_CLOSE int fd = memfd_create("seccomp", MFD_CLOEXEC);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    bool built = fd >= 0 && filter && add_rules(filter) && seccomp_export_bpf(filter, fd) == 0 &&
                 lseek(fd, 0, SEEK_SET) == 0;

    seccomp_release(filter);
    if (!built)
        return err_set(err, ERR_INTERNAL, "run chit doctor", "cannot build the seccomp filter");
    *out = MOVE_FD(fd);
    return true;
}
