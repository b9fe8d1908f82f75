/* Submodules and worktrees that the agent has checked out. Each leaves a `.git` file in the
 * checkout that points into the private git directory, where the host has nothing yet. */
#pragma once

#include "broker/sandbox/git/mirror.h"

/* Makes `dir`, to which a new `.git` file in `checkout` points, a git directory on the host, with a
 * mirror that sync_carry then fills. False if `dir` belongs to no mirror, or cannot be made. */
bool adopt_checkout(struct mirrors *mirrors, const char *dir, const char *checkout);
/* Notes the worktrees that the agent added outside the mounts. */
void adopt_mention_others(struct mirrors *mirrors);
