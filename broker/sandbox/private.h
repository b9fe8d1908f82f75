/* What no sandbox may see. The agent has the owner's uid, so a visible admin socket would make it
 * admin. Places are compared by inode, so another name for one changes nothing. */
#pragma once

#include "base/err.h"

#include <sys/stat.h>

struct private_path {
    const char *what; /* such as "the key file" */
    const char *path; /* NULL if there is none; it need not exist */
    bool closed;      /* no part of it may be mounted either */
};

struct privacy;

/* The result borrows `paths`. */
struct privacy *privacy_new(const struct private_path *paths, size_t count);
void privacy_drop(struct privacy **slot);
/* Whether this file or directory is itself a private path. */
bool privacy_names(const struct privacy *privacy, const struct stat *info);
/* Refuses to mount `source`, a path without links, if that would show a private path. */
MUST_USE bool privacy_check(const struct privacy *privacy, const char *source, struct err *err);
