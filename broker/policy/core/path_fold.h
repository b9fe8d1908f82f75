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
    /* As path_canonical spells it for a rule without `path_chars`. If `closed` says why no such
     * rule allows it, this is `opened` too. */
    struct buf canonical;
    const char *closed;
    struct buf opened;             /* as it is spelt for a rule that opens all of `chars` */
    unsigned chars;                /* each enum path_char that it has */
    struct buf folded[FOLD_COUNT]; /* each is made when path_folded is first asked for it */

    /* The paths that servers make of `chars`, by decoding again and by dropping parameters. In each
     * of them %2F is `soft`: a slash, or part of a name. */
    struct spelt_path *others;
    size_t other_count;
    bool soft;
};

/* A rule's path, for path_might_match. */
struct folded_pattern {
    char *written; /* in folded letters */
    char *bare;    /* the same, decoded to the end and without parameters */
    bool has_parameters;
};

/* The endings, such as .git, that a forge ignores after a repository's name. NULL-ended. */
extern const char *const repo_endings[];

/* Fills in a zeroed path. Returns why no rule can allow it, or NULL. */
const char *path_spell(const char *raw, struct spelt_path *path);
void spelt_path_drop(struct spelt_path *path);
/* Decoded, in folded letters, with no repeated or final slash. */
const char *path_folded(const struct spelt_path *path, enum path_fold fold);
/* Whether a folded pattern matches any reading, with those of pattern.h's flags. */
bool path_might_match(const struct folded_pattern *pattern, const struct spelt_path *path,
                      unsigned flags);
/* Whether `test` holds for the path or one of its `others`. */
bool path_any_reading(const struct spelt_path *path,
                      bool (*test)(const struct spelt_path *reading, const void *context),
                      const void *context);

/* `canonical` is how path_canonical has spelt `raw`. */
struct folded_pattern path_fold_pattern(const char *raw, const char *canonical);
void folded_pattern_drop(struct folded_pattern *pattern);
