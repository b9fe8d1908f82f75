/* Hides credentials in what an upstream sends back. A match is overwritten with as many stars, so
 * lengths stay as they were. Apart from those stars, nothing here depends on more of a credential
 * than its length: not the work, and not what a stream holds back. */
#pragma once

#include "broker/wire/fingerprint.h"

/* The most bytes that a spelling may take for each character, on average, and still be found
 * across two pieces of a stream or at the edge of a range. `%26%23x2B%3B` takes 12. */
enum { MASK_SPELLING_MAX = 16 };

struct mask {
    struct buf prints; /* of struct fingerprint: those of mask_add, then those of mask_add_other */
    size_t own;        /* how many are of the first sort */
};

void mask_drop(struct mask *mask);
/* Masks a credential that goes with the request. NULL and "" add nothing. */
void mask_add(struct mask *mask, const char *secret);
/* After the last mask_add: masks a credential that the upstream may have from another request. */
void mask_add_other(struct mask *mask, const struct fingerprint *print);
void mask_forget_others(struct mask *mask);

/* The most bytes that a match may span; 0 if there is nothing to mask. */
size_t mask_reach(const struct mask *mask);
/* Overwrites every match in a whole text. */
void mask_apply(const struct mask *mask, char *bytes, size_t len);

/* Masks a text that comes in pieces. It holds back the printable bytes at the end, up to the mask's
 * reach, whatever they are. So a line, an event or a progress message passes as soon as it ends. */
struct mask_stream {
    struct buf received; /* the bytes that are held back, as they came */
    struct buf masked;   /* those bytes with the stars that they have so far */
};

void mask_stream_drop(struct mask_stream *stream);
/* Adds what may go to the client to `out`. */
void mask_stream_feed(struct mask_stream *stream, const struct mask *mask, struct reader piece,
                      struct buf *out);
/* Adds what was held back. The stream is then ready for another text. */
void mask_stream_end(struct mask_stream *stream, struct buf *out);
