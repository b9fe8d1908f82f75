/* URL paths. An allow rule is held against the one exact reading of a path, and a deny rule against
 * every lenient one (path_fold.h), so that no spelling gains anything. */
#pragma once

#include "base/buf.h"

/* What %2F means in the segment of a path that follows `before`. */
enum slash_use {
    SLASH_UNDEFINED, /* servers differ, so it is refused */
    SLASH_SEPARATES, /* a slash like any other */
    SLASH_IN_NAME,   /* part of one name, whose dots may be encoded too */
};
enum slash_use path_slash_use(struct reader before);

/* Appends the one spelling in which paths are compared. Returns why servers would read the path
 * in different ways, or NULL. */
const char *path_canonical(const char *raw, bool is_pattern, struct buf *out);
/* Takes one byte, decoded. False for a bad escape, whose '%' is taken as it stands. */
bool path_take_decoded(struct reader *in, uint8_t *out, bool *escaped);
