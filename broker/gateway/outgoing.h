/* The head of the request that goes upstream, built from checked fields alone. libcurl frames the
 * body, so none of the client's framing reaches the server. */
#pragma once

#include "broker/gateway/protocol.h"

#include <curl/curl.h>

struct outgoing {
    struct buf url;
    struct curl_slist *header_lines;
};

/* Asks only for what the gateway can read. Due before the credential, which may sign headers. */
void outgoing_set_own_headers(struct request *request, const struct protocol *protocol);
/* `outgoing` must outlive the handle's transfer. */
MUST_USE bool outgoing_apply(struct outgoing *outgoing, const struct request *request, CURL *easy,
                             struct err *err);
void outgoing_drop(struct outgoing *outgoing);
