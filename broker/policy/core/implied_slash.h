/* What %2F means under a rule that has no `path_chars`; schemas/implied-slashes.txt has the places.
 */
#pragma once

#include "base/reader.h"

enum slash_use {
    SLASH_UNDEFINED, /* servers differ, so it is refused */
    SLASH_SEPARATES, /* a slash like any other */
    SLASH_IN_NAME,   /* part of one name, whose dots may be encoded too */
    SLASH_FIRST,     /* the segment's first is a slash, and any other is refused */
};

/* For the segment that follows `before`, and whose first byte, decoded, is `initial`. */
enum slash_use implied_slash_use(struct reader before, uint8_t initial);
