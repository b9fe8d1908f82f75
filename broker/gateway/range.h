/* Byte ranges. A range that starts or ends inside a credential would show a piece that no mask
 * finds. So the gateway asks for a margin on either side, masks, and cuts the margins off. */
#pragma once

#include "broker/gateway/reply.h"

struct range {
    uint64_t margin;      /* 0 unless the request's range was widened */
    uint64_t first, last; /* what the client asked for */
    uint64_t suffix;      /* or, if not 0, this many of the last bytes */
};

/* A byte range in any other form is dropped, which brings the whole body. */
void range_widen(struct range *range, struct headers *headers, const struct mask *mask);
/* Makes the head of the reply the answer to the client's own range, and has the body cut to it. */
MUST_USE bool range_narrow(const struct range *range, struct reply *reply, struct filter *filter,
                           struct err *err);
