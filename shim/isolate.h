/* Hides a task's socket, its other subtasks and its proxy port from a subtask. */
#pragma once

#include "shim/scratch.h"

#include <sys/types.h>

struct isolation {
    const char *dir; /* the subtask's, relative to its parent's */
    uid_t uid;
    gid_t gid;
};

/* Refuses if a mount over the task's directory would leave another way to the parent. */
MUST_USE bool isolation_check(struct err *err);
/* As fork, but the child is the first process of new user, mount and pid namespaces. */
MUST_USE bool isolation_fork(pid_t *pid, struct err *err);
/* In a new user namespace: maps the user and the group to themselves. Failure sets errno. */
MUST_USE bool isolation_keep_ids(const struct isolation *isolation);
/* In the child of isolation_fork: puts the subtask's directory in its parent's place for good, and
 * leaves the parent's network. */
MUST_USE bool isolation_enter(const struct isolation *isolation, struct scratch *scratch,
                              struct err *err);
