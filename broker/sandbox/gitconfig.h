/* Git's configuration files. They are read here because running git would double a start's time. */
#pragma once

#include "base/buf.h"
#include "broker/sandbox/gitconfig_parse.h"

/* What one file and those that it includes amount to. */
struct git_config {
    const char *home, *gitdir;       /* inputs, for `~` and includeIf; may be NULL */
    struct buf copy;                 /* the text that the sandbox reads instead */
    struct buf included;             /* the path of every include, each ended by NUL */
    struct buf hooks_path, worktree; /* core.hooksPath and core.worktree, as written */
};

/* Adds to *config. A missing or unreadable file is empty. */
MUST_USE bool git_config_read(struct git_config *config, const char *path, struct err *err);
void git_config_drop(struct git_config *config);
/* Appends the setting, as a file would have it, if it is on the list of those that a sandbox
 * needs and that hold no credential. A URL loses its user, password and query. */
void gitconfig_copy(const struct git_setting *setting, struct buf *out);

/* Appends one of git's small files, if it is a regular file that can be read. An agent may have
 * left a pipe or a device in its place. */
MUST_USE bool git_file_read(const char *path, struct buf *out, struct err *err);
/* Visits the settings of such a file, and follows no include. */
MUST_USE bool git_file_parse(const char *path, git_visit *visit, void *context, struct err *err);
