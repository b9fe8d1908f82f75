/* One blocking request with a small reply, for minting and revoking. It is sent at most once. */
#pragma once

#include "base/reader.h"
#include "broker/upstream/upstream.h"

enum {
    REQUEST_CONNECT_TIMEOUT_MS = 10 * 1000,
    REQUEST_TIMEOUT_MS = 30 * 1000,
    RESPONSE_MAX = 4 << 20, /* head and body together */
    RETRY_AFTER_MAX_MS = 60 * 60 * 1000,
};

struct request {
    const char *method, *url;
    const char *const *headers; /* "Name: value", NULL-ended; may be NULL */
    struct reader body;
    int64_t timeout; /* ms for the whole call; 0 for REQUEST_TIMEOUT_MS */
};

struct response {
    bool sent;       /* the server may have received the request, also after a failure */
    unsigned status; /* 0 unless the whole reply came */
    json_t *headers; /* strings by lower-case name; the last of a repeated one */
    struct buf body;
    int64_t retry_after; /* ms from Retry-After, as seconds or as a date; else 0 */
    int64_t date;        /* Unix ms from Date; else 0 */
};

void response_drop(struct response *response);

/* True if a whole reply came, whatever its status. *response must be zeroed or used before. */
MUST_USE bool request_send(const struct upstream *upstream, const struct request *request,
                           struct response *response, struct err *err);
