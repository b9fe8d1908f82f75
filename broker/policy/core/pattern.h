/* Patterns: `*` stays within one segment and `**` spans segments. */
#pragma once

#include "base/json.h"

enum {
    MATCH_ANY_CASE = 1, /* and any other spelling of a letter; see letters.h */
    MATCH_FLAT = 2,     /* no segments: `*` takes anything */
    MATCH_PYTHON = 4,   /* as Python compares package names: any case, and - _ . alike */
    MATCH_BELOW = 8,    /* a match of any path below the text counts too */
    MATCH_SOFT = 16,    /* a SOFT_SLASH in the text is a slash, or else part of a name */
};

/* Stands for %2F in a folded path. No path that is judged has a control character. */
#define SOFT_SLASH '\x1F'

bool pattern_matches(const char *pattern, const char *text);
bool pattern_matches_as(const char *pattern, const char *text, unsigned flags);
/* Whether any pattern of a list matches. */
bool patterns_match(const json_t *patterns, const char *text, unsigned flags);
/* False only if no text can match both, in any case. */
bool patterns_may_meet(const char *one, const char *other);
/* Folds its letters into `out`, which holds PATTERN_MAX + 1 bytes. If that makes it too long, its
 * end becomes `**`, which matches no less. */
void pattern_fold(const char *pattern, char *out);
