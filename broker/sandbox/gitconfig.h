/* Git's configuration files. They are read here because running git would double a start's time. */
#pragma once

#include "base/buf.h"

/* What one file and those that it includes amount to. */
struct git_config {
    const char *home, *gitdir; /* inputs, for `~` and includeIf; may be NULL */
    struct buf copy;
    struct buf included;             /* the path of every include, each ended by NUL */
    struct buf hooks_path, worktree; /* core.hooksPath and core.worktree, as written */
};

/* Adds to *config. A missing or unreadable file is empty. */
MUST_USE bool git_config_read(struct git_config *config, const char *path, struct err *err);
void git_config_drop(struct git_config *config);

/* Appends one of git's small files, if it is a regular file that can be read. An agent may have
 * left a pipe or a device in its place. */
MUST_USE bool git_file_read(const char *path, struct buf *out, struct err *err);
