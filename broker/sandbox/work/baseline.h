/* A checkout as a source of its files' earlier contents. What git already holds is not copied
 * before a run, but fetched afterwards, and only if the file has changed. That is done in a git
 * directory of chit's own, which has the checkout's objects and rules and none of its programs. */
#pragma once

#include "broker/sandbox/work/work.h"

#define BARE_MARK "/"

/* The first letter of a value in a snapshot's listing. The inode follows. */
enum snapshot_kind {
    WAS_DIR = 'd',
    WAS_BARE = 'b',        /* under the path of its HEAD and BARE_MARK: a bare repository */
    WAS_IGNORED_DIR = 'D', /* of what is in it, only what is obeyed is listed */
    WAS_IGNORED = 'i',
    WAS_IN_GIT = 'g',  /* after the inode, a space and its entry of the index: "MODE ID" */
    WAS_TRACKED = 't', /* these two have a copy, unless the limits left no room */
    WAS_UNTRACKED = 'u',
};

/* Lists what git knows of the checkout's files: a kind for each path, and for WAS_IN_GIT a space
 * and the entry. */
MUST_USE bool baseline_open(const struct work *work, const struct mirror *mirror,
                            struct listing *out, struct err *err);
/* The mirror of the innermost checkout that was opened and holds this path of the host, or NULL. */
const struct mirror *baseline_of(const struct work *work, const char *path);
/* Writes files below `dir` as they were. `entries` has "MODE ID" by path, with the checkout's
 * .gitattributes among them. What cannot be fetched is missing afterwards. */
void baseline_fetch(const struct work *work, const struct mirror *mirror,
                    const struct listing *entries, const char *dir);
/* Puts those of the paths, each ended by NUL, that the rules in the work tree `dir` ignore. */
void baseline_find_ignored(const struct work *work, const struct mirror *mirror, const char *dir,
                           const struct buf *paths, struct listing *out);
