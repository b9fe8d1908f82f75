/* The ways in which lenient servers read a path. Deny rules and approvals are held against each. */
#pragma once

#include "base/buf.h"

enum path_fold {
    FOLD_KEEP_SLASHES,
    FOLD_DECODE_SLASHES,
    FOLD_DROP_ENDINGS,
    FOLD_DROP_FORMAT,
    FOLD_NUMBERS,
    FOLD_COUNT
};

/* A request's path in all its readings. */
struct spelt_path {
    const char *raw;
    struct buf canonical;          /* as path_canonical spells it */
    struct buf folded[FOLD_COUNT]; /* each is made when path_folded is first asked for it */
};

/* The endings, such as .git, that a forge ignores after a repository's name. NULL-ended. */
extern const char *const repo_endings[];

void spelt_path_drop(struct spelt_path *path);
/* Decoded, in folded letters, with no repeated or final slash. */
const char *path_folded(const struct spelt_path *path, enum path_fold fold);
/* Whether a folded pattern matches any reading. With `as_folder`, all that the path may hold
 * counts too. */
bool path_might_match(const char *pattern, const struct spelt_path *path, bool as_folder);
