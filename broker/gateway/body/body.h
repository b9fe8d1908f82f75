/* The body of a reply on its way to the client: decoded, masked, and never much more than one
 * window of it in memory, however well it was compressed. */
#pragma once

#include "broker/gateway/body/frame_filter.h"

enum { WINDOW = 128 << 10 };

enum coding { CODING_IDENTITY, CODING_ZLIB, CODING_WEBSOCKET };

struct filter {
    const struct mask *mask;
    enum coding coding;
    struct buf coded; /* input, from `coded_at` on */
    size_t coded_at;
    struct mask_stream stream;
    struct buf text; /* masked output, of which the first `taken` bytes have gone to the client */
    size_t taken;
    struct z_stream_s *zlib;
    struct buf step;  /* inflated, but not yet masked */
    bool mid_block;   /* text has come since the end of the last compressed block */
    bool mid_stream;  /* a compressed stream has begun and not ended */
    bool more_output; /* zlib may have some without more input */
    struct frames frames;
    bool cuts;           /* see filter_cut */
    uint64_t skip, keep; /* what is left of each */
    bool input_ended;
    bool complete; /* all of the body has been released */
};

void filter_drop(struct filter *filter);

/* Of the masked body, drops `skip` bytes, passes `keep` and drops the rest. */
void filter_cut(struct filter *filter, uint64_t skip, uint64_t keep);
/* While it is full, stop feeding it. */
bool filter_is_full(const struct filter *filter);
void filter_feed(struct filter *filter, struct reader bytes);
void filter_end(struct filter *filter);

/* The bytes that may go to the client; none if more input is needed or the body is complete. */
MUST_USE bool filter_read(struct filter *filter, struct reader *ready, struct err *err);
void filter_consume(struct filter *filter, size_t len);
