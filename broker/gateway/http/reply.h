/* The head of an upstream's reply, made fit for the client. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

enum { REPLY_HEAD_MAX = 28 << 10 };

enum coding { CODING_IDENTITY, CODING_ZLIB, CODING_WEBSOCKET };

struct reply {
    unsigned status;
    struct headers headers; /* masked; without cookies, framing and hop-by-hop fields */
    int64_t length;         /* of the body as the client gets it, or LENGTH_UNKNOWN */
    enum coding coding;
    bool bodiless;
    bool comes_whole; /* a filter gathers the body and may yet refuse it, so the head waits */
    bool complete;    /* the head has ended */
    bool settled;     /* it has passed every check, and may go to the client */
    size_t size;      /* of the head so far */
};

/* Takes one line of the head. Interim replies and trailers are passed over. */
MUST_USE bool reply_add_line(struct reply *reply, struct reader line, const struct mask *mask,
                             struct err *err);
/* Once the head is complete. Refuses a body in which a credential could hide. */
MUST_USE bool reply_settle(struct reply *reply, const struct client_request *request,
                           const struct protocol *protocol, struct err *err);
/* The method with which a client goes on to the reply's Location. */
const char *reply_next_method(const struct reply *reply, const char *method);
