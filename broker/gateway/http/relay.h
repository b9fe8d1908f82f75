/* The client's side of a WebSocket. The connection stays suspended in libmicrohttpd and is read and
 * written here, because the library's own upgrade moves TLS four bytes at a time in 0.9.75. */
#pragma once

#include "broker/gateway/http/http_stream.h"

/* Sets exchange->relay, which sends the 101 and cuts the client when either side is done. */
MUST_USE bool relay_start(struct exchange *exchange);
/* Has the loop look at the transfer again. */
void relay_wake(struct relay *relay);
void relay_drop(struct relay **slot);
/* Has it judged again if its lease has ended, although nothing is being sent. */
void relay_sweep(struct relay *relay);
