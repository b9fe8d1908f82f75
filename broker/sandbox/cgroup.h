/* Limits on all of a sandbox's processes together. They are set on a new group, and the processes
 * live in a child of it: a sandbox can mount the group that it is in, but not the one above. */
#pragma once

#include "broker/sandbox/cgroup_place.h"

struct cgroup_limit {
    int64_t amount; /* bytes, thousandths of a CPU, or processes; 0 for no limit */
    bool asked;     /* not a default, so it is worth a slower start */
};

/* Zeroed, it limits nothing. Controllers of one hierarchy have the same directory. */
struct cgroup {
    struct limiting_group {
        char *dir; /* NULL if there is none, and then the rest is unset */
        int lock;
        bool unified, holds;
    } groups[CONTROLLER_COUNT];
};

/* Sets those of the limits that this user can have here. */
void cgroup_open(const struct cgroup_limit limits[CONTROLLER_COUNT], struct cgroup *out);
void cgroup_drop(struct cgroup *cgroup);
/* Fails, with the reason, if this limit was not set. */
MUST_USE bool cgroup_holds(const struct cgroup *cgroup, enum controller controller,
                           struct err *err);
/* As fork, with the child in the groups; a child that cannot join says so and exits. Call it before
 * any thread starts. */
pid_t cgroup_fork(const struct cgroup *cgroup);
/* How many processes the kernel has killed for want of memory. */
int64_t cgroup_memory_kills(const struct cgroup *cgroup);
