#include "broker/gateway/net/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Not all of /etc, where a key file may well be. */
static const char *const readable[] = {
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/nsswitch.conf",
    "/etc/gai.conf",
    "/etc/ld.so.cache",
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/etc/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
#ifdef __SANITIZE_ADDRESS__
    "/proc",
#endif
};

/* The kernel's struct landlock_ruleset_attr, which older headers have only the start of. */
struct ruleset {
    uint64_t files, network, scopes;
};

static struct ruleset ruleset_for(long abi)
{
    static const unsigned file_rights[] = {0, 13, 14, 15, 15, 16};
    enum { BIND_TCP = 1, ABSTRACT_SOCKETS_AND_SIGNALS = 3 };
    unsigned count = file_rights[abi < (long)COUNT(file_rights) ? abi : 5];

    return (struct ruleset){(1ULL << count) - 1, abi >= 4 ? BIND_TCP : 0,
                            abi >= 6 ? ABSTRACT_SOCKETS_AND_SIGNALS : 0};
}

static bool allow_reading(int ruleset, const char *path, struct err *err)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) != 0)
        return true;
    struct landlock_path_beneath_attr rule = {
        LANDLOCK_ACCESS_FS_READ_FILE | (S_ISDIR(status.st_mode) ? LANDLOCK_ACCESS_FS_READ_DIR : 0),
        fd};
    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0 ||
           err_errno(err, "Landlock refused a rule for %s", path);
}

static bool restrict_files(struct err *err)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    if (abi < 1)
        return true;
    struct ruleset handled = ruleset_for(abi);
    AUTO_CLOSE int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return err_errno(err, "cannot create a Landlock ruleset");
    for (size_t i = 0; i < COUNT(readable); i++)
        if (!allow_reading(ruleset, readable[i], err))
            return false;
    return syscall(SYS_landlock_restrict_self, ruleset, 0) == 0 ||
           err_errno(err, "cannot enforce the Landlock ruleset");
}

/* By name, so that one list serves every architecture; libseccomp passes over what it lacks. */
static const char harmless[] =
    "read write readv writev pread64 lseek _llseek close recvfrom recvmsg sendto sendmsg sendmmsg "
    "recv send accept4 connect shutdown getsockname getpeername getsockopt setsockopt "
    "epoll_create1 epoll_ctl epoll_wait epoll_pwait poll ppoll ppoll_time64 eventfd2 pipe2 "
    "fstat fstat64 stat stat64 newfstatat fstatat64 statx getdents64 "
    "brk mmap mmap2 munmap mremap mprotect madvise futex futex_time64 set_robust_list rseq "
    "rt_sigaction rt_sigprocmask rt_sigreturn sigreturn sigaltstack restart_syscall "
    "clock_gettime clock_gettime64 gettimeofday time nanosleep clock_nanosleep sched_yield "
    "getrandom getpid gettid getuid geteuid getgid getegid getrusage uname sysinfo "
    "wait4 exit exit_group"
#ifdef __SANITIZE_ADDRESS__
    /* For the sanitizers' reports, and the leak check at exit. */
    " readlink getdents prctl ptrace clone getppid prlimit64 sched_getaffinity"
#endif
    ;

static int allow_harmless(scmp_filter_ctx filter)
{
    char names[sizeof harmless], *rest = NULL;
    int status = 0;

    memcpy(names, harmless, sizeof names);
    for (char *name = strtok_r(names, " ", &rest); name && status == 0;
         name = strtok_r(NULL, " ", &rest)) {
        int number = seccomp_syscall_resolve_name(name);
        if (number >= 0)
            status = seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0);
    }
    return status;
}

static int allow_limited(scmp_filter_ctx filter)
{
    enum { SOCKET_TYPE = 0xF, WRITING = O_ACCMODE | O_CREAT | O_TRUNC };
    const struct {
        int call;
        struct scmp_arg_cmp when;
    } rules[] = {
        {SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_INET)},
        {SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_INET6)},
        /* libcurl's resolver thread uses a pair. Unlike a pair of datagram sockets, it
         * can never be pointed at another address. */
        {SCMP_SYS(socketpair), SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE, SOCK_STREAM)},
        {SCMP_SYS(openat), SCMP_A2(SCMP_CMP_MASKED_EQ, WRITING, O_RDONLY)},
        {SCMP_SYS(open), SCMP_A1(SCMP_CMP_MASKED_EQ, WRITING, O_RDONLY)},
        {SCMP_SYS(clone), SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD)},
        {SCMP_SYS(tgkill), SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid())},
        {SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_EQ, FIONREAD)},
        /* Not F_SETOWN, which would signal other processes, nor locks. */
        {SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_LE, F_SETFL)},
        {SCMP_SYS(fcntl64), SCMP_A1(SCMP_CMP_LE, F_SETFL)},
    };
    /* Its flags are out of a filter's reach. This answer makes the C library fall back on clone. */
    int status = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);

    for (size_t i = 0; i < COUNT(rules) && status == 0; i++)
        status = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rules[i].call, 1, &rules[i].when);
    return status;
}

static bool restrict_calls(struct err *err)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int status = filter ? allow_limited(filter) : -ENOMEM;

    if (status == 0)
        status = allow_harmless(filter);
    if (status == 0)
        status = seccomp_load(filter);
    seccomp_release(filter);
    errno = -status;
    return status == 0 || err_errno(err, "cannot install the seccomp filter");
}

/* A broker that runs as root would otherwise leave raw sockets and every file's mode to it. */
static bool drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    return syscall(SYS_capset, &header, none) == 0;
}

bool confine(struct err *err)
{
    if (!base_forbid_dumps() || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || !drop_capabilities())
        return err_errno(err, "cannot give up privileges");
    return restrict_files(err) && restrict_calls(err);
}
