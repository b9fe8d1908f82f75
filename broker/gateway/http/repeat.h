/* When a request goes upstream again because its credential may be too new. All tries share one
 * decision and one record. No I/O. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

struct repeat {
    const struct client_request *request;
    const struct protocol *protocol;
    const struct permit *permit;
    int64_t fresh_until; /* until then, the credential may be unknown to parts of the upstream */
    int64_t pause;       /* the last one */
};

/* If the reply may only mean that the credential is too new, the ms after which to send the request
 * again. Otherwise 0. */
int64_t repeat_pause(struct repeat *repeat, const struct reply *reply, int64_t now);
