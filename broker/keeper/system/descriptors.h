/* How the limit on open files is shared out, so that tasks and mints cannot take what the admins
 * need to end them. The limit is read each time, so raising it under a running keeper works.
 *
 *   | the keeper's own | admin connections | open tasks ->          <- upstream calls |
 *
 * An open task is counted with its gateway, whether that runs or not. Tasks leave the upstream
 * calls a share, and the calls may also use what no task has. */
#pragma once

#include "base/err.h"

struct descriptors {
    size_t of_tasks; /* promised to those that are open */
    size_t calls;    /* upstream calls under way */
};

/* What an open task needs. One that is attached to a process also watches that. */
size_t descriptors_per_task(bool attached);
/* Whether tasks may have `more`. The error, an ERR_LIMIT, names a limit under which they could. */
MUST_USE bool descriptors_check_tasks(const struct descriptors *used, size_t more, struct err *err);
/* Revocations do not ask, and mints leave room for them. */
bool descriptors_allow_mint(const struct descriptors *used);
/* What is kept for the admin socket's connections. */
size_t descriptors_for_admins(void);
