/* Masks the frames that a WebSocket server sends. A credential may be split over the fragments of
 * a message but not over two messages, so the end of a message is never held back. */
#pragma once

#include "broker/gateway/body/mask.h"

struct frames {
    uint64_t left;   /* of the payload of the data frame under way */
    bool last;       /* that frame ends its message */
    uint8_t opcode;  /* for the next fragment that is written */
    bool in_message; /* a message has begun and not ended */
    struct mask_stream stream;
    struct buf payload; /* masked, and about to be written */
};

void frames_drop(struct frames *frames);

/* Consumes what it can of `in` and writes frames to `out`. A frame that comes in pieces leaves as
 * fragments, which RFC 6455 lets an intermediary do. */
MUST_USE bool frames_mask(struct frames *frames, const struct mask *mask, struct reader *in,
                          struct buf *out, struct err *err);
