/* The HTTP/1.1 front end's side of a WebSocket. It writes and reads the stream like any other, but
 * on the socket itself. The connection stays suspended in libmicrohttpd, whose own upgrade moves
 * TLS four bytes at a time in 0.9.75. */
#pragma once

#include "broker/gateway/http/http_stream.h"

struct relay;

/* Sends the 101, and cuts the client when either side is done. `tls` may be NULL. */
struct relay *relay_start(struct http_stream *http, gnutls_session_t tls);
/* Has the loop look at the stream again. */
void relay_wake(struct relay *relay);
void relay_drop(struct relay **slot);
