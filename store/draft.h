/* A new store, a backup or a restored store is built under another name, and then appears whole or
 * not at all. */
#pragma once

#include "base/err.h"

#include <sys/stat.h>

struct draft {
    char *path;
};

MUST_USE bool draft_start(const char *target, struct draft *out, struct err *err);
/* Syncs and renames the file. Without `replace`, a file of that name is ERR_CONFLICT. */
MUST_USE bool draft_publish(struct draft *draft, const char *target, bool replace, struct err *err);
/* For root only: gives a file of the store to the owner of its directory, as SQLite does with the
 * WAL, so that `sudo chit restore` does not lock a service out. */
void give_to_directory_owner(const char *path);
/* Opens the regular file that is named `path` and `ending`, and fills in *info; or gives -1. */
int open_beside(const char *path, const char *ending, int flags, struct stat *info);
/* Removes the file, unless it was published. */
void draft_drop(struct draft *draft);
/* Renames a database, if there is one, with the files beside it that belong to it. */
MUST_USE bool database_rename(const char *from, const char *to, struct err *err);
