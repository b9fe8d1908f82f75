/* Git in the sandbox. The host's git runs what a repository's configuration and hooks name, so the
 * agent may change neither. */
#pragma once

#include "broker/sandbox/shield.h"

#define SANDBOX_GITCONFIG "/etc/gitconfig"

/* Carries the user's identity in, and mounts the git directory of a linked worktree or submodule.
 * Unless `writable`, it shields the repository at the top of each of the user's mounts, with its
 * submodules and worktrees. */
MUST_USE bool repositories_add(struct shield *shield, bool writable, struct err *err);
