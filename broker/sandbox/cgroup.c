#include "broker/sandbox/cgroup.h"

#include "base/file.h"
#include "base/text.h"
#include "broker/sandbox/path.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <sodium.h>

#define CGROUP_ROOT "/sys/fs/cgroup"
#define PREFIX "chit-run-"

enum { LISTING_MAX = 64 << 10, STALE_SECONDS = 60 };

/* This process's own group in version 1's pids hierarchy, or else in version 2's. */
static char *own_group(bool *unified)
{
    struct reader lines, line, skipped;
    AUTO(buf) listing = {0};

    if (!file_read("/proc/self/cgroup", LISTING_MAX, &listing, IGNORE_ERR))
        return NULL;
    lines = buf_reader(&listing);
    *unified = !reader_until(&lines, ":pids:", &skipped);
    if ((*unified && !reader_until(&lines, "0::", &skipped)) || !reader_field(&lines, '\n', &line))
        return NULL;
    return text_format(CGROUP_ROOT "%s%.*s", *unified ? "" : "/pids", (int)line.left,
                       (const char *)line.at);
}

/* A killed `chit run` leaves its group behind. One that still has members cannot be removed, and
 * a young one may be about to get its first. */
static void sweep(const char *parent)
{
    DIR *listing = opendir(parent);
    struct stat info;

    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (text_starts(entry->d_name, PREFIX) &&
            fstatat(dirfd(listing), entry->d_name, &info, 0) == 0 &&
            info.st_mtime + STALE_SECONDS < time(NULL))
            (void)unlinkat(dirfd(listing), entry->d_name, AT_REMOVEDIR);
    (void)closedir(listing);
}

static bool make_group(const char *parent, bool unified, int64_t processes, struct cgroup *out)
{
    AUTO(cgroup) group = {.members = -1};

    group.dir = text_format("%s/" PREFIX "%08" PRIx32, parent, randombytes_random());
    sweep(parent);
    if (mkdir(group.dir, 0755) < 0)
        return false;
    AUTO_CLOSE int dir = open(group.dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int limit = openat(dir, "pids.max", O_WRONLY | O_CLOEXEC);
    /* Joining through `tasks` spares a wait of several milliseconds in the kernel. */
    group.members = openat(dir, unified ? "cgroup.procs" : "tasks", O_WRONLY | O_CLOEXEC);
    if (limit < 0 || group.members < 0 || dprintf(limit, "%" PRId64, processes) < 0)
        return false;
    out->dir = MOVE(group.dir);
    out->members = MOVE_FD(group.members);
    return true;
}

bool cgroup_open(int64_t processes, struct cgroup *out, struct err *err)
{
    bool unified = false;
    AUTO_FREE char *parent = own_group(&unified);

    if (parent && make_group(parent, unified, processes, out))
        return true;
    /* In version 2, a group with members gives its children no controller; a sibling has one. */
    if (parent && unified && path_up(parent) && path_within(parent, CGROUP_ROOT) &&
        make_group(parent, unified, processes, out))
        return true;
    return err_set(err, ERR_UNSUPPORTED, "run chit as an ordinary user",
                   "root's processes can be limited only by a pids cgroup, and none can be made "
                   "under " CGROUP_ROOT);
}

void cgroup_drop(struct cgroup *cgroup)
{
    fd_drop(&cgroup->members);
    if (cgroup->dir)
        (void)rmdir(cgroup->dir);
    free(MOVE(cgroup->dir));
}
