/* One request and its reply: through the gate, read by its protocol, put to the keeper, and then
 * forwarded or refused. server.c feeds it and sends what it has to say. */
#pragma once

#include "broker/gateway/http/gate.h"
#include "broker/gateway/http/http_transfer.h"
#include "broker/gateway/net/client.h"

/* The bodies that all of a task's requests may hold while they are read and judged. */
enum { HELD_BODIES_MAX = 16 << 20 };

enum phase {
    PHASE_READING,    /* more of the body is needed to know what is asked */
    PHASE_ASKING,     /* the keeper is deciding */
    PHASE_RECORDING,  /* the keeper is recording the gateway's own refusal */
    PHASE_FORWARDING, /* `transfer` is under way */
    PHASE_ANSWERING,  /* `own` is ready */
    PHASE_ABORTED,
};

/* A reply that comes from the broker. */
struct own_reply {
    struct refusal content;
    const char *error; /* its Chit-Error, or NULL */
    int64_t retry_after;
};

struct exchange {
    struct client *client;
    enum phase phase;
    struct client_request request;
    const struct protocol *protocol; /* NULL for the agent API, and when the gate refuses */
    json_t *action;
    json_t *followed; /* see follow_find */
    size_t held;      /* its share of HELD_BODIES_MAX */
    struct ask *ask;
    struct own_reply own;
    struct transfer transfer;
    bool body_refused; /* it is not worth reading, or cannot be read safely */
    bool must_close;

    /* For server.c and relay.c. */
    char *target;
    bool begun, head_done, expects_continue, replying, stalled;
    struct relay *relay;
};

/* With the raw headers in `request`. */
void exchange_begin(struct exchange *exchange, const struct request_line *line);
/* False, and nothing is taken, while there is no room. */
MUST_USE bool exchange_add_body(struct exchange *exchange, struct reader bytes);
void exchange_end_body(struct exchange *exchange);

/* For a request that libmicrohttpd has refused by itself, before it could be judged. */
void exchange_record_unreadable(struct exchange *exchange);

void exchange_hang_up(struct exchange *exchange);
/* What is due each second. */
void exchange_sweep(struct exchange *exchange);
void exchange_abort(struct exchange *exchange, const struct err *reason);
/* For a transfer that failed before the client has seen any of its reply. */
void exchange_answer_failure(struct exchange *exchange);
void exchange_free(struct exchange *exchange);

/* Cuts the transfers under a lease or a grant; `key` says which. */
void exchanges_cut(const char *key, const char *id);
