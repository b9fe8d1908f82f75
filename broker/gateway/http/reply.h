/* The head of an upstream's reply, made fit for the client. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

enum { REPLY_HEAD_MAX = 28 << 10 };

enum coding {
    CODING_IDENTITY,  /* the body is searched as it comes */
    CODING_ZLIB,      /* it is decoded */
    CODING_GZIP_FILE, /* it is searched inside, and passes as it is */
    CODING_UNREAD,    /* it passes as it is, since there is nothing to mask */
    CODING_WEBSOCKET,
};

struct reply {
    unsigned status;
    struct headers headers; /* masked; without cookies, framing and hop-by-hop fields */
    int64_t length;         /* of the body as the client gets it, or LENGTH_UNKNOWN */
    enum coding coding;
    bool bodiless;
    bool comes_whole; /* a filter gathers the body and may yet refuse it, so the head waits */
    bool head_waits;  /* the same, but only until the filter lets the first bytes go */
    bool complete;    /* the head has ended */
    bool settled;     /* it has passed every check, and may go to the client */
    size_t size;      /* of the head so far */
};

/* Takes one line of the head. Interim replies and trailers are passed over. */
MUST_USE bool reply_add_line(struct reply *reply, struct reader line, const struct mask *mask,
                             struct err *err);
/* Once the head is complete. Refuses a body in which a credential could hide. */
MUST_USE bool reply_settle(struct reply *reply, const struct client_request *request,
                           const struct protocol *protocol, const struct stream *stream,
                           struct err *err);
/* Whether the gateway must be able to read the body: to mask it, or for its protocol. */
bool reply_must_be_read(const struct client_request *request, const struct stream *stream);
/* The method with which a client goes on to the reply's Location. */
const char *reply_next_method(const struct reply *reply, const char *method);
