/* Lets in those changes that were held back, and that turn out to be harmless. */
#pragma once

#include "broker/sandbox/work/work.h"

/* The files of loose repositories, and the `.git` files of new submodules and worktrees. Settings
 * come in without what could do harm. */
void admit_git_files(struct work *work);
/* New files that the host's tools obey, if they are in git's index: the user then meets them as any
 * other change, and a checkout or a pull that brings one works. For after sync_carry. */
void admit_tracked_files(struct work *work);
