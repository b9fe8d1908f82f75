/* Hides credentials in what an upstream sends back. A match is overwritten with as many stars, so
 * lengths and framing stay as they were. */
#pragma once

#include "base/buf.h"
#include "base/reader.h"

enum { MASK_STRINGS_MAX = 12 };

struct mask {
    struct buf strings[MASK_STRINGS_MAX];
    size_t count;
    bool failed; /* a string could not be kept, so no reply may pass */
};

void mask_drop(struct mask *mask);
/* Masks `secret`, also in the form that it has inside a URL. NULL and "" add nothing. */
void mask_add(struct mask *mask, const char *secret);

/* The length of its longest string. */
size_t mask_longest(const struct mask *mask);
/* Overwrites every whole match. */
void mask_apply(const struct mask *mask, char *bytes, size_t len);
/* How many of the last bytes are the start of a match. A stream holds back just those, and masks
 * them again together with what follows. */
size_t mask_partial(const struct mask *mask, struct reader bytes);
