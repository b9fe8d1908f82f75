/* S3 answers a request that went to the wrong region by naming the right one. A client would go
 * there, be refused at the tunnel, and say only that the proxy has failed. */
#pragma once

#include "broker/gateway/http/reply.h"

/* Refuses such a reply with the grant that would work, unless the task has that grant already. */
MUST_USE bool s3_check_region(const struct client_request *request, struct reply *reply,
                              struct stream *stream, struct err *err);
