/* Undoes one layer of the escapes in which servers write printable ASCII, and remembers where each
 * stood. What is no such escape stays as it is. */
#pragma once

#include "base/buf.h"

enum escape_kind {
    ESCAPE_BACKSLASH = 1, /* \/ \u002b \x2b: JSON, JavaScript and most quoted strings */
    ESCAPE_PERCENT = 2,   /* %2B */
    ESCAPE_ENTITY = 4,    /* &#43; &#x2b; &plus; */
    ESCAPE_ANY = 7,
};

struct escape {
    size_t at;  /* of its character in the new text */
    size_t end; /* of the escape in the old text */
};

struct unescaped {
    struct buf text;              /* empty if there was no escape */
    ARRAY(struct escape) escapes; /* in order */
    unsigned kinds;               /* that were found */
};

void unescaped_drop(struct unescaped *layer);
/* `kinds` are those to undo. */
void unescape(struct reader text, unsigned kinds, struct unescaped *out);

/* Where the character at `at` of the new text began in the old one. */
size_t unescaped_source(const struct unescaped *layer, size_t at);
