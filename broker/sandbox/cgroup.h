/* The kernel exempts root from RLIMIT_NPROC, so root's sandbox gets a pids cgroup instead. */
#pragma once

#include "base/err.h"

struct cgroup {
    char *dir;
    int members; /* a process joins by writing "0" here; -1 without a cgroup */
};

MUST_USE bool cgroup_open(int64_t processes, struct cgroup *out, struct err *err);
void cgroup_drop(struct cgroup *cgroup);
