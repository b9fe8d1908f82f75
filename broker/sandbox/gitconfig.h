/* Git's configuration files. They are read here because running git would double a start's time. */
#pragma once

#include "base/buf.h"
#include "base/reader.h"

struct git_setting {
    const char *section, *name; /* lower case */
    const char *subsection;     /* NULL if there is none */
    const char *value;          /* NULL for a name alone, which means true */
};

typedef bool git_visit(void *context, const struct git_setting *setting, struct err *err);

/* Visits each setting in order, and follows no include. */
MUST_USE bool gitconfig_parse(struct reader in, git_visit *visit, void *context, struct err *err);

/* Appends the setting, as a file would have it, if it is on the list of those that a sandbox
 * needs and that hold no credential. A URL loses its user, password and query. */
void gitconfig_copy(const struct git_setting *setting, struct buf *out);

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
