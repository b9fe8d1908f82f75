/* Stops and resumes every other process of the sandbox. Only for the first process of a pid
 * namespace, to which all processes are those of the sandbox. */
#pragma once

#include "base/loop.h"

#include <sys/types.h>

struct freeze {
    bool holds;
    ARRAY(pid_t) to_resume; /* parents first */
    struct timer again;
};

/* First gives the process group `job`, unless it is 0, a moment to act on its SIGTSTP. That group
 * and `command` will be resumed in any case; other processes that are stopped now will stay so. */
void freeze_sandbox(struct freeze *freeze, pid_t job, pid_t command);
void freeze_release(struct freeze *freeze);
