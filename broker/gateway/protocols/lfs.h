/* The batch call of Git LFS, for the git protocol. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

/* Only the body tells a download from an upload. */
MUST_USE bool lfs_read_batch(struct reader body, bool *upload, struct err *err);
/* Takes the headers out of each action, since they hold credentials, and leaves them with the
 * follower. */
MUST_USE bool lfs_edit_batch(const struct client_request *request, struct buf *body,
                             const struct follow_source *follower, struct err *err);
/* Whether a request, with its whole body, can remove only a lock of the credential's own user. */
bool lfs_is_plain_unlock(const struct client_request *request);
