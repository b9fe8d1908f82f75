/* Masks the frames that a WebSocket server sends. A credential may be split over the fragments of
 * a message but not over two messages, so the end of a message is never held back. */
#pragma once

#include "broker/gateway/mask.h"

struct frames {
    uint64_t left;   /* of the payload of the data frame under way */
    bool last;       /* that frame ends its message */
    uint8_t opcode;  /* for the next fragment that is written */
    struct buf held; /* payload that may be the start of a match */
};

/* Consumes what it can of `in` and writes frames to `out`. A frame that comes in pieces leaves as
 * fragments, which RFC 6455 lets an intermediary do. */
MUST_USE bool frames_mask(struct frames *frames, const struct mask *mask, struct reader *in,
                          struct buf *out, struct err *err);
