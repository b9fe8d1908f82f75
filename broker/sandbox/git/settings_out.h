/* Which of an agent's git settings may reach the host: none that names a program or a path, and
 * none that sends the user's next push or fetch somewhere new. */
#pragma once

#include "broker/sandbox/listing.h"

/* `key` changed from `before` to `after`; several values stand on a line each, and NULL is none.
 * `state` is the repository's state before, with its remotes. For a repository that the agent made
 * itself it is NULL, and remotes on the network are harmless too. */
bool setting_is_harmless(const struct listing *state, const char *key, const char *before,
                         const char *after);
/* Whether a person would not care that it stays behind, as with what git-lfs has found out. */
bool setting_is_trivial(const char *key);
