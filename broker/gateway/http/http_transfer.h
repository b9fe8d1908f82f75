/* One allowed request on its way to the upstream, and its reply on the way back. It reports its own
 * result to the keeper, exactly once. */
#pragma once

#include "broker/gateway/http/attempt.h"
#include "broker/gateway/http/follow.h"
#include "broker/gateway/http/outgoing.h"
#include "broker/gateway/http/pool.h"
#include "broker/gateway/http/range.h"
#include "broker/gateway/http/repeat.h"
#include "broker/gateway/protocols/push_report.h"

enum { EDITED_REPLY_MAX = 4 << 20, EDITED_REPLIES_MAX = 16 << 20 };

struct transfer {
    struct pool_job job; /* first, so that the one is found from the other */

    /* Set by the owner before transfer_start. */
    struct client_request *request; /* its body is the queue of what has yet to go up */
    const struct protocol *protocol;
    json_t *use;    /* the keeper's answer */
    json_t *verify; /* of an LFS upload: the action that its success opens; see follow_action */
    struct repeat repeat;
    struct mask mask;
    struct push_report push;        /* its `commands` */
    void (*on_change)(void *owner); /* there may be something to read, or room to write */
    void *owner;

    struct send_attempt attempt;
    int earlier_sends; /* attempts before this one that reached the server */
    int64_t pause;     /* if not 0, the reply is passed over and the next attempt waits this long */
    struct outgoing outgoing;
    struct range range;
    struct reply reply;
    struct filter filter;
    struct buf edited;
    size_t edited_share; /* of EDITED_REPLIES_MAX, until the client has read the reply */
    size_t sent;         /* of the request's body */
    int paused;          /* CURLPAUSE_ flags */
    int sentinel;        /* a WebSocket's upstream socket once more, if `watching` */
    bool watching;
    int64_t started_at, bytes_up, bytes_down;
    int64_t bytes_told; /* up and down together, in the last word of progress */
    bool head_taken, reported, aborted;
    bool failed; /* what the filter has released is still good */
    struct err failure;
};

/* A failure shows in transfer_read. */
void transfer_start(struct transfer *transfer);
/* Ends it for this reason, unless it has ended. Nothing more can be read. */
void transfer_abort(struct transfer *transfer, const struct err *reason);
/* The client has gone. That is a fault, unless it is how a WebSocket ends. */
void transfer_hang_up(struct transfer *transfer);
/* Tells the keeper how far it has come, if that is news. */
void transfer_tell_progress(struct transfer *transfer);
/* For a WebSocket: reports what has passed so far, and goes on under the keeper's new answer. */
void transfer_continue(struct transfer *transfer, json_t *use);
void transfer_drop(struct transfer *transfer);

/* Whether more of the request's body may be added now. */
bool transfer_has_room(struct transfer *transfer);
/* Says that the body has grown or is complete. */
void transfer_body_grew(struct transfer *transfer);

enum flow { FLOW_NO_HEAD, FLOW_OPEN, FLOW_COMPLETE, FLOW_BROKEN };

/* What is ready of the reply's body. FLOW_COMPLETE: that is the last of it. FLOW_BROKEN: there is
 * no more, and `failure` says why. */
enum flow transfer_read(struct transfer *transfer, struct reader *ready);
void transfer_consume(struct transfer *transfer, size_t len);
