/* Keeps the agent from changing a path in a writable mount that the host trusts. Something else is
 * mounted over the path, and each directory on the way to it is pinned. held.h has the list of such
 * paths, and looks after what no mount can hold. */
#pragma once

#include "broker/sandbox/held.h"
#include "broker/sandbox/layout.h"

struct shield {
    struct layout *layout;
    bool only_watches; /* as with an overlay: nothing is mounted but over git directories */
    const char *dir;   /* the run's own, for the stand-ins */
    struct held_paths *held;
    struct arena *arena; /* for the strings of `held` */
};

/* Each path is the host's, and may have links. */
MUST_USE bool shield_read_only(struct shield *shield, const char *path, struct err *err);
/* The sandbox gets a writable copy. `kind` says what becomes of it. */
MUST_USE bool shield_stand_in(struct shield *shield, const char *path, enum held_kind kind,
                              struct err *err);
/* The same with HELD_OBEYED. */
MUST_USE bool shield_obeyed(struct shield *shield, const char *path, struct err *err);
/* Has a change to the path set aside after the run. The path need not exist. */
void shield_watch(struct shield *shield, const char *path);
/* The same as shield_obeyed for a directory of hooks, and for the scripts that they link to. */
MUST_USE bool shield_hooks(struct shield *shield, const char *dir, struct err *err);
/* The sandbox gets `private` in place of the git directory. */
MUST_USE bool shield_git_dir(struct shield *shield, const char *named, const char *private,
                             bool writable, struct err *err);
