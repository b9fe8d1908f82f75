/* Text as the most lenient server compares it: without case, accents, width or invisible marks. Go
 * lowers U+0130 and the Kelvin sign to i and k, a file system of macOS takes a long s for an s, and
 * MySQL's usual collations ignore accents. Only deny rules and approvals compare in this way. */
#pragma once

#include "base/buf.h"

enum { FOLDED_LETTER_MAX = 72 }; /* bytes; one character decomposes into at most 18 */

struct folded_letter {
    uint8_t bytes[FOLDED_LETTER_MAX];
    size_t len; /* 0 for an accent */
};

/* Takes one character, or one byte that is not UTF-8. False at the end. */
MUST_USE bool letters_take(struct reader *in, struct folded_letter *out);
void buf_add_folded(struct buf *out, struct reader text);
/* Writes as much as fits, and a NUL. False if that was not all. */
bool letters_fold(struct reader text, char *out, size_t size);
bool letters_are_ascii(const char *text);
