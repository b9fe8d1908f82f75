/* Fills the private side of a mirror before a run, with a copy of all that is small and holds no
 * credential. The rest is borrowed, read-only. */
#pragma once

#include "broker/sandbox/git/git_settings.h"
#include "broker/sandbox/git/mirror.h"
#include "broker/sandbox/layout.h"

struct seeding {
    struct layout *layout;
    const struct mirror *mirror;
    const struct git_settings *settings; /* all that git obeys in this directory */
    const struct git_settings *users;    /* those that the sandbox has already */
    bool as_they_are;                    /* the settings are copied whole */
};

MUST_USE bool seed_copy(const struct seeding *seeding, struct err *err);
/* Mounts what the private side borrows. */
MUST_USE bool seed_mount(const struct seeding *seeding, struct err *err);
/* For a worktree that the sandbox does not see: enough for git to know that its branch is in use.
 */
MUST_USE bool seed_unseen_worktree(const struct mirror *mirror, struct err *err);
/* A layer made by an earlier release has its commits among the changed files. Moves them from
 * `changes`, the layer's directory for the git directory, to the private side. */
MUST_USE bool seed_from_layer(const struct mirror *mirror, const char *changes, struct err *err);
