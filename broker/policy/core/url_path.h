/* URL paths. An allow rule is held against the one exact reading of a path, and a deny rule against
 * every lenient one (path_fold.h), so that no spelling gains anything. */
#pragma once

#include "base/buf.h"

/* What servers read in different ways, and a rule's `path_chars` may open. */
enum path_char {
    PATH_SLASH = 1,     /* %2F, as part of a name, and with it %2E */
    PATH_SEMICOLON = 2, /* also as %3B */
    PATH_PERCENT = 4,   /* %25 before two hex digits */
    PATH_ALL = 7,
    PATH_IMPLIED = 8, /* the rule has no `path_chars`; see implied_slash.h */
};
/* As a rule writes them, in the order of their bits. NULL-ended. */
extern const char *const path_char_names[];

/* How often a path may be decoded again after the first time, before it is refused. */
enum { PATH_REDECODES_MAX = 2 };

/* Appends the one spelling in which paths are compared, where `chars` are open. Returns why servers
 * would read the path in different ways, or NULL. In that spelling only %, * and / are encoded. */
const char *path_canonical(const char *raw, bool is_pattern, unsigned chars, struct buf *out);
/* Which of PATH_ALL it has. `canonical` is how path_canonical has spelt it with all of them. */
unsigned path_chars_in(const char *raw, const char *canonical);
/* Appends a canonical path as a server reads it that decodes it once more. Returns a flaw that this
 * brings to light, or NULL. */
const char *path_decode_again(const char *canonical, struct buf *out);
/* Appends a canonical path without what follows a ';' in each segment, as Java's servers read it.
 */
void path_drop_parameters(const char *canonical, struct buf *out);
/* Takes one byte, decoded. False for a bad escape, whose '%' is taken as it stands. */
bool path_take_decoded(struct reader *in, uint8_t *out, bool *escaped);
