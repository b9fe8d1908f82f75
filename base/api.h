/* A client for the agent API and the admin API: one HTTP request over a unix socket.
 * It is not libcurl, because loading that would cost each command and shim call 9 ms. */
#pragma once

#include "base/buf.h"

struct api_reply {
    unsigned status;
    struct buf body;
};

void api_reply_drop(struct api_reply *reply);

/* True for any 2xx. A problem document becomes *err; a broker that cannot be reached gives
 * ERR_UNAVAILABLE and leaves reply->status 0. `body` may be NULL. */
MUST_USE bool api_send(const char *socket_path, const char *method, const char *target,
                       const json_t *body, struct api_reply *reply, struct err *err);

/* The same, with the reply parsed. `out` may be NULL; an empty reply gives an empty object. */
MUST_USE bool api_call(const char *socket_path, const char *method, const char *target,
                       const json_t *body, json_t **out, struct err *err);
