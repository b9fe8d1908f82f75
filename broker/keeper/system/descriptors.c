#include "broker/keeper/system/descriptors.h"

#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    /* The store, the loop and the log, and what is open for a moment. */
    OWN = 32,
    /* Its listener, and its gateway's channel and process. */
    PER_TASK = 3,
    /* libcurl's wake-up pair, its resolver's pair, and a socket for each address family. */
    PER_CALL = 6,
    CALLS_KEPT_FOR_REVOKING = 8,
    SHARE_DIVISOR = 8,
    SHARE_MAX = 1024,
    SUGGESTED_LIMIT = 65536, /* with room for as many tasks as a broker may have */
};

static size_t file_limit(void)
{
    struct rlimit limit = {0};

    (void)getrlimit(RLIMIT_NOFILE, &limit);
    return (size_t)MIN(limit.rlim_cur, INT32_MAX);
}

/* The admin connections have one share, and the upstream calls another. */
static size_t share_of(size_t limit)
{
    return MIN(limit / SHARE_DIVISOR, SHARE_MAX);
}

size_t descriptors_per_task(bool attached)
{
    return PER_TASK + attached;
}

bool descriptors_check_tasks(const struct descriptors *used, size_t more, struct err *err)
{
    size_t limit = file_limit();

    if (OWN + 2 * share_of(limit) + used->of_tasks + more <= limit)
        return true;
    err_set(err, ERR_LIMIT, "", "the broker's limit of %zu open files has no room for more tasks",
            limit);
    return err_hint(err,
                    "end some with `chit task end`, or raise the limit: now with `sudo prlimit "
                    "--pid %d --nofile=%d`, and for later starts with LimitNOFILE= or `ulimit -Hn`",
                    (int)getpid(), SUGGESTED_LIMIT);
}

bool descriptors_allow_mint(const struct descriptors *used)
{
    size_t limit = file_limit(), calls = used->calls + 1 + CALLS_KEPT_FOR_REVOKING;

    return used->calls == 0 || OWN + share_of(limit) + used->of_tasks + calls * PER_CALL <= limit;
}

size_t descriptors_for_admins(void)
{
    return share_of(file_limit());
}
