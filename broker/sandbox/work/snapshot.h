/* Notes how an area stands before a run: the name and inode of each file, and a copy of those whose
 * contents git does not hold. Ignored files get none, unless a tool on the host obeys them. */
#pragma once

#include "broker/sandbox/git/repository.h"
#include "broker/sandbox/work/work.h"

/* Repositories that it meets on the way are added to the survey. */
MUST_USE bool snapshot_take(struct work *work, int64_t area, struct survey *survey,
                            struct err *err);

/* Whether a change to this file must not stay on the host unasked. */
bool snapshot_is_obeyed(const struct work *work, int64_t area, const char *path);
/* Whether the sandbox has a private directory in place of this one. */
bool snapshot_is_mirrored(const struct work *work, const char *path, ino_t inode);
