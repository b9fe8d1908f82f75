#include "broker/sandbox/cgroup.h"

#include "base/text.h"
#include "broker/sandbox/cgroup_file.h"
#include "broker/sandbox/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <sodium.h>

#define PREFIX "chit-run-"
#define MEMBERS "sandbox"

enum {
    STALE_SECONDS = 60,
    OPEN_DIRS_MAX = 8,
    CPU_PERIOD_US = 100000,
    OWN_MEMORY = 16 << 20, /* bubblewrap, the shim and the namespaces count too */
};

static int remove_if_group(const char *path, UNUSED const struct stat *info, int type,
                           UNUSED struct FTW *place)
{
    if (type == FTW_DP)
        (void)rmdir(path);
    return 0;
}

/* A group that has members stays. The walk is for groups that the sandbox made. */
static void remove_group(const char *dir)
{
    AUTO_FREE char *members = text_format("%s/" MEMBERS, dir);

    (void)rmdir(members);
    if (rmdir(dir) < 0 && errno != ENOENT)
        (void)nftw(dir, remove_if_group, OPEN_DIRS_MAX, FTW_DEPTH | FTW_PHYS);
}

/* A killed `chit run` leaves its group behind, unlocked. A young one may be about to be locked. */
static void sweep(const char *parent)
{
    DIR *listing = opendir(parent);
    struct stat info;

    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!text_starts(entry->d_name, PREFIX))
            continue;
        AUTO_FREE char *dir = text_format("%s/%s", parent, entry->d_name);
        AUTO_CLOSE int lock = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (lock >= 0 && fstat(lock, &info) == 0 && info.st_mtime + STALE_SECONDS < time(NULL) &&
            flock(lock, LOCK_EX | LOCK_NB) == 0)
            remove_group(dir);
    }
    (void)closedir(listing);
}

static bool make_group(const char *parent, const char *name, struct limiting_group *group)
{
    AUTO_FREE char *dir = text_format("%s/%s", parent, name);
    AUTO_FREE char *members = text_format("%s/" MEMBERS, dir);

    if (mkdir(dir, 0755) == 0)
        sweep(parent);
    if (mkdir(members, 0755) < 0 && errno != EEXIST) {
        (void)rmdir(dir);
        return false;
    }
    group->lock = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    (void)flock(group->lock, LOCK_SH | LOCK_NB);
    group->dir = MOVE(dir);
    return true;
}

/* A default leaves swap alone, so that an idle sandbox can be swapped out. */
static bool limit_memory(const struct limiting_group *group, struct cgroup_limit limit)
{
    const int64_t bytes = limit.amount + OWN_MEMORY;

    if (!cgroup_file_write(group->dir, group->unified ? "memory.max" : "memory.limit_in_bytes",
                           "%" PRId64, bytes))
        return false;
    if (limit.asked)
        (void)cgroup_file_write(group->dir,
                                group->unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
                                "%" PRId64, group->unified ? 0 : bytes);
    return true;
}

static bool limit_cpu(const struct limiting_group *group, struct cgroup_limit limit)
{
    const int64_t quota = limit.amount * (CPU_PERIOD_US / 1000);

    if (group->unified)
        return cgroup_file_write(group->dir, "cpu.max", "%" PRId64 " %d", quota, CPU_PERIOD_US);
    /* Version 1 refuses a quota above that of a group further up, which then is the limit. */
    return cgroup_file_write(group->dir, "cpu.cfs_period_us", "%d", CPU_PERIOD_US) &&
           (cgroup_file_write(group->dir, "cpu.cfs_quota_us", "%" PRId64, quota) ||
            errno == EINVAL);
}

static bool limit_processes(const struct limiting_group *group, struct cgroup_limit limit)
{
    return cgroup_file_write(group->dir, "pids.max", "%" PRId64, limit.amount);
}

/* The first number of a limit's file; for cpu.max, scaled to CPU_PERIOD_US. INT64_MAX for none. */
static int64_t read_limit(const char *dir, const char *file)
{
    AUTO_FREE char *text = cgroup_file_read(dir, file);
    struct reader in = reader_of_text(text);
    uint64_t amount, period;

    if (!reader_number(&in, 10, INT64_MAX / CPU_PERIOD_US, &amount))
        return INT64_MAX;
    if (reader_skip(&in, " ") && reader_number(&in, 10, INT32_MAX, &period) && period)
        amount = amount * CPU_PERIOD_US / period;
    return (int64_t)amount;
}

/* A group that is not below the one that chit was started in must not be a way out of that one's
 * limits. */
static void inherit_limits(const char *started_in, const char *dir)
{
    static const char *const files[] = {"memory.max", "memory.high", "memory.swap.max", "cpu.max",
                                        "pids.max"};
    AUTO_FREE char *left = xstrdup(started_in);

    for (bool more = true; more && !path_within(dir, left); more = path_up(left))
        for (size_t i = 0; i < COUNT(files); i++) {
            const int64_t limit = read_limit(left, files[i]);

            if (limit < read_limit(dir, files[i]))
                (void)cgroup_file_write(dir, files[i], "%" PRId64, limit);
        }
}

void cgroup_open(const struct cgroup_limit limits[CONTROLLER_COUNT], struct cgroup *out)
{
    static bool (*const set_limit[])(const struct limiting_group *, struct cgroup_limit) = {
        [CONTROLLER_MEMORY] = limit_memory,
        [CONTROLLER_CPU] = limit_cpu,
        [CONTROLLER_PIDS] = limit_processes,
    };
    AUTO_FREE char *name = text_format(PREFIX "%08" PRIx32, randombytes_random());
    AUTO(cgroup_places) places = {0};
    unsigned wanted = 0, asked = 0;
    const char *unified = NULL;

    for (int i = 0; i < CONTROLLER_COUNT; i++) {
        wanted |= limits[i].amount ? 1U << i : 0;
        asked |= limits[i].amount && limits[i].asked ? 1U << i : 0;
    }
    cgroup_places_find(wanted, asked, &places);
    for (int i = 0; i < CONTROLLER_COUNT; i++) {
        struct limiting_group *group = &out->groups[i];

        group->unified = places.unified >> i & 1;
        if (!places.parents[i] || !make_group(places.parents[i], name, group))
            continue;
        group->holds = set_limit[i](group, limits[i]);
        unified = group->unified ? group->dir : unified;
    }
    if (unified)
        inherit_limits(places.started_in, unified);
    if (places.moved_to)
        inherit_limits(places.started_in, places.moved_to);
}

void cgroup_drop(struct cgroup *cgroup)
{
    for (int i = 0; i < CONTROLLER_COUNT; i++) {
        struct limiting_group *group = &cgroup->groups[i];

        if (!group->dir)
            continue;
        remove_group(group->dir);
        fd_drop(&group->lock);
        free(MOVE(group->dir));
    }
}

bool cgroup_holds(const struct cgroup *cgroup, enum controller controller, struct err *err)
{
    static const char *const limited[] = {
        [CONTROLLER_MEMORY] = "total memory",
        [CONTROLLER_CPU] = "CPU time",
        [CONTROLLER_PIDS] = "root's processes",
    };
    const struct limiting_group *group = &cgroup->groups[controller];
    const char *fix = controller == CONTROLLER_PIDS ? "run chit as an ordinary user"
                      : getuid() == 0 ? "mount /sys/fs/cgroup writable, with that controller"
                      : group->unified
                          ? "run chit in a systemd user session, with that controller in the "
                            "Delegate= of user@.service"
                          : "boot with systemd.unified_cgroup_hierarchy=1, since cgroup v1 is "
                            "closed to ordinary users";

    return group->holds ||
           err_set(err, ERR_UNSUPPORTED, fix,
                   "%s can be limited only by a %s cgroup, and none can be made here",
                   limited[controller], controller_name(controller));
}

/* Moving a whole process waits some milliseconds in the kernel. Being born in the group does not,
 * and nor does moving one thread, which version 1 allows. */
static pid_t fork_into(const char *dir)
{
    AUTO_FREE char *members = text_format("%s/" MEMBERS, dir);
    AUTO_CLOSE int group = open(members, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct clone_args args = {
        .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (unsigned)group};

    return (pid_t)syscall(SYS_clone3, &args, sizeof args);
}

pid_t cgroup_fork(const struct cgroup *cgroup)
{
    const char *unified = NULL;
    struct err err;

    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if (cgroup->groups[i].holds && cgroup->groups[i].unified)
            unified = cgroup->groups[i].dir;
    const pid_t born_inside = unified ? fork_into(unified) : -1;
    const pid_t pid = born_inside >= 0 ? born_inside : fork();
    for (int i = 0; pid == 0 && i < CONTROLLER_COUNT; i++) {
        const struct limiting_group *group = &cgroup->groups[i];

        if (!group->holds || (group->unified && born_inside == 0) ||
            cgroup_file_write(group->dir,
                              group->unified ? MEMBERS "/cgroup.procs" : MEMBERS "/tasks", "0"))
            continue;
        err_errno(&err, "cannot join the cgroup %s", group->dir);
        _exit(err_report(&err));
    }
    return pid;
}

int64_t cgroup_memory_kills(const struct cgroup *cgroup)
{
    const struct limiting_group *group = &cgroup->groups[CONTROLLER_MEMORY];
    struct reader before;
    uint64_t count;

    if (!group->holds)
        return 0;
    AUTO_FREE char *events = cgroup_file_read(
        group->dir, group->unified ? "memory.events" : MEMBERS "/memory.oom_control");
    struct reader in = reader_of_text(events);
    return reader_until(&in, "\noom_kill ", &before) && reader_number(&in, 10, INT64_MAX, &count)
               ? (int64_t)count
               : 0;
}
