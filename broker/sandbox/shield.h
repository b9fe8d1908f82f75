/* Keeps the agent from changing a path that the host will trust afterwards.
 *
 * The path is mounted read-only, and each directory on the way to it is pinned. A mount cannot
 * hold a symbolic link in place, or keep a name unused, so such paths are checked repeatedly. */
#pragma once

#include "broker/sandbox/layout.h"

struct shield {
    struct layout *layout;
    bool overlay;                       /* no write reaches the host, so only hiding matters */
    ARRAY(struct checked_path) checked; /* its owner frees it */
    unsigned copies;
};

/* `path` is the host's, and may have links. With `copy`, the sandbox reads that text instead. */
MUST_USE bool shield_path(struct shield *shield, const char *path, const char *copy,
                          struct err *err);

/* Undoes what has changed at the checked paths, and says so on standard error. `init` is the
 * sandbox's first process, or 0 once it has ended. False if something cannot be put right. */
MUST_USE bool shield_restore(struct shield *shield, pid_t init, struct err *err);
