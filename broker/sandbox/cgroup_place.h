/* Finds where this process may make a cgroup that has a given controller. */
#pragma once

#include "base/err.h"

#include <sys/types.h>

/* A set of these has the bit 1 << controller for each. */
enum controller { CONTROLLER_MEMORY, CONTROLLER_CPU, CONTROLLER_PIDS, CONTROLLER_COUNT };

struct cgroup_places {
    char *parents[CONTROLLER_COUNT]; /* a directory, or NULL if there is no place */
    unsigned unified;                /* the controllers that are in no hierarchy of version 1 */
    char *started_in;                /* this process's group of version 2 before any move */
    char *moved_to;                  /* its group now, if systemd has moved it */
};

const char *controller_name(enum controller controller);
/* For the controllers in `asked`, it may have systemd move this process to a scope of its own. */
void cgroup_places_find(unsigned wanted, unsigned asked, struct cgroup_places *out);
void cgroup_places_drop(struct cgroup_places *places);

/* The directory of a process's group, from its /proc/PID/cgroup and mountinfo; or NULL.
 * `controller` is a name for version 1, or NULL for version 2. */
char *cgroup_directory(const char *groups, const char *mounts, const char *controller);
