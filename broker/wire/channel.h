/* The channel between the keeper and one gateway: JSON objects on a stream socket, each after its
 * length as four big-endian bytes. docs/architecture.md lists the messages. */
#pragma once

#include "base/json.h"

enum {
    CHANNEL_FD = 3,               /* where a gateway finds its channel */
    LISTENER_FD = 4,              /* and its task's listening socket, which does not block */
    CHANNEL_FRAME_MAX = 24 << 20, /* for the largest push */
};

/* The `push` of a result is {"verdicts", "reasons"}: one of these letters for each of the action's
 * refs, and the server's words for the first ones that were declined. */
enum { REF_ACCEPTED = 'a', REF_DECLINED = 'd', REF_UNKNOWN = '?' };
enum { PUSH_REASONS_MAX = 100, PUSH_REASON_MAX = 200 /* bytes */ };

/* `strangers` messages that may come at once; after those, one a second. */
enum { STRANGERS_BURST = 8 };
#define NOT_THIS_UID "uid %u may not use this task's socket"

#define TOKEN_PREFIX "chit_"
#define TOKEN_AUTO "chit_auto"

void channel_put(struct buf *out, const json_t *message);
/* Takes one message. *message is NULL, and nothing is consumed, while the frame is incomplete. */
MUST_USE bool channel_take(struct reader *in, json_t **message, struct err *err);
