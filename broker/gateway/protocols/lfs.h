/* The batch call of Git LFS, for the git protocol. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

/* Only the body tells a download from an upload. */
MUST_USE bool lfs_read_batch(struct reader body, bool *upload, struct err *err);
/* Adds the filters for a batch's reply. They take the headers out of each action, since those hold
 * credentials, and open its URL with them. */
void lfs_edit_reply(const struct client_request *request, struct reply *reply,
                    struct stream *stream, const struct follow_source *source);
/* Whether a request, with its whole body, can remove only a lock of the credential's own user. */
bool lfs_is_plain_unlock(const struct client_request *request);
