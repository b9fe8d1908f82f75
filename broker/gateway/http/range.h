/* Byte ranges. A range that starts or ends inside a credential would show a piece that no mask
 * finds. So the gateway asks for a margin on either side, masks, and cuts the margins off. Servers
 * take a range in more ways than can be known, so the reply has the last word: a part of a body
 * passes only with its margins. */
#pragma once

#include "broker/gateway/http/reply.h"

struct range {
    const struct protocol *protocol;
    uint64_t margin;      /* 0 if there is nothing to mask */
    bool asked;           /* the request goes upstream with a range, of whatever unit */
    bool widened;         /* that range has the margins, and the next three fields are set */
    uint64_t first, last; /* what the client asked for */
    uint64_t suffix;      /* or, if not 0, this many of the last bytes */
    bool only_reads;      /* the method is GET or HEAD */
    bool stored_part;     /* it asks for one part of an object, cut as it was uploaded */
};

/* A byte range in any other form or header is dropped, which brings the whole body. */
void range_widen(struct range *range, struct client_request *request,
                 const struct protocol *protocol, const struct mask *mask);
/* Makes the head of the reply the answer to the client's own range, and has the masked body cut to
 * it. Refuses any other part of a body. */
MUST_USE bool range_narrow(const struct range *range, struct reply *reply, struct body *body,
                           struct err *err);
