/* The head of the request that goes upstream, built from checked fields alone. libcurl frames the
 * body, so none of the client's framing reaches the server. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

#include <curl/curl.h>

enum { OPENING_MAX = 24 }; /* longer than any method */

struct outgoing {
    struct curl_slist *header_lines;
    char opening[OPENING_MAX]; /* of the body */
    size_t opening_len;
};

/* Due before the credential, which may sign headers. */
void outgoing_set_own_headers(struct client_request *request);
/* Asks only for a coding that the gateway can read. No signature covers that header. */
void outgoing_ask_for_readable(struct client_request *request, const struct protocol *protocol);
/* `outgoing` must outlive the handle's transfer. */
MUST_USE bool outgoing_apply(struct outgoing *outgoing, const struct client_request *request,
                             CURL *easy, struct err *err);
/* These keep the connection out of the pool if the body could pass for a request, or if the server
 * may have answered without reading it. The first takes each piece of the body as it is sent. */
void outgoing_note_body(struct outgoing *outgoing, CURL *easy, struct reader bytes);
void outgoing_note_status(const struct client_request *request, CURL *easy, unsigned status);
void outgoing_drop(struct outgoing *outgoing);
