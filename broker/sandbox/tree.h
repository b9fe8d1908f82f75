/* Files in a directory that an agent could write. Each is named by a trusted `root` and a relative
 * `path` below it. No symbolic link below the root is followed, nothing blocks on a pipe, and
 * permissions that the agent took from the owner are no obstacle. */
#pragma once

#include "base/buf.h"

#include <sys/stat.h>

/* False, with errno, if there is nothing at the path. */
bool tree_stat(const char *root, const char *path, struct stat *out);
bool tree_has(const char *root, const char *path);
/* Opens a regular file for reading; or -1. */
int tree_open(const char *root, const char *path);
/* Appends a regular file. False if there is none, or if it has more than `max` bytes. */
bool tree_read(const char *root, const char *path, size_t max, struct buf *out);
/* Whether both roots have the same file or link, as git compares them, or both have neither. */
bool tree_same(const char *root, const char *other_root, const char *path);

/* These make missing directories, and replace what is there in one step. */
MUST_USE bool tree_write(const char *root, const char *path, struct reader bytes, struct err *err);
MUST_USE bool tree_link(const char *root, const char *path, const char *target, struct err *err);
MUST_USE bool tree_make_dir(const char *root, const char *path, struct err *err);
/* Takes the contents, permissions and time from an open regular file. */
MUST_USE bool tree_receive(int file, const char *root, const char *path, struct err *err);
/* Copies a file or a link, or a directory with its contents. Sockets and pipes are left out. */
MUST_USE bool tree_copy(const char *from_root, const char *from, const char *root, const char *path,
                        struct err *err);
MUST_USE bool tree_move(const char *from_root, const char *from, const char *root, const char *path,
                        struct err *err);

/* Removes a file, or a directory with its contents. A missing one is no error. */
MUST_USE bool tree_remove(const char *root, const char *path, struct err *err);
/* Removes up to `levels` directories above the path, as far as they are empty. */
void tree_prune(const char *root, const char *path, int64_t levels);

struct tree_entry {
    int dir; /* the directory that holds it */
    const char *name, *path;
    unsigned char type; /* such as DT_DIR */
    ino_t inode;
};

/* For a directory, the result says whether to enter it. */
typedef bool tree_visit(void *context, const struct tree_entry *entry);

/* Visits all below `start`, which may be "", parents first. False if a directory was left out
 * because it is too deep or cannot be read. */
bool tree_walk(const char *root, const char *start, tree_visit *visit, void *context);
bool tree_is_empty(const char *dir);
/* Gives the owner every permission on a directory that a walk is about to enter. */
void tree_unlock(const struct tree_entry *entry);

/* When a file, or anything about it, last changed, in Unix milliseconds. No program can set that.
 */
int64_t tree_changed_at(const struct stat *info);
