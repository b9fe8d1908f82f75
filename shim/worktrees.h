/* A worktree that the agent adds outside the user's mounts is in memory, and goes with the sandbox.
 * Its commits are in the repository; this saves the rest there too. */
#pragma once

#include <jansson.h>

/* `repositories` has git directories, and `mounts` the directories that last. Both may be NULL. */
void worktrees_save(const json_t *repositories, const json_t *mounts);
