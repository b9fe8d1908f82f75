/* The channel between the keeper and one gateway: JSON objects on a stream socket, each after its
 * length as four big-endian bytes. docs/architecture.md lists the messages. */
#pragma once

#include "base/json.h"

enum {
    CHANNEL_FD = 3,               /* where a gateway finds its channel */
    LISTENER_FD = 4,              /* and its task's listening socket, which does not block */
    CHANNEL_FRAME_MAX = 24 << 20, /* for the largest push */
};

#define TOKEN_PREFIX "chit_"
#define TOKEN_AUTO "chit_auto"

void channel_put(struct buf *out, const json_t *message);
/* Takes one message. *message is NULL, and nothing is consumed, while the frame is incomplete. */
MUST_USE bool channel_take(struct reader *in, json_t **message, struct err *err);
