/* Changing the mounts of a sandbox that runs. */
#pragma once

#include "base/err.h"

#include <sys/types.h>

/* Mounts one path of the sandbox on another. `init` is its first process. */
MUST_USE bool remount_inside(pid_t init, const char *source, const char *target, struct err *err);
