/* The client's side of a WebSocket, once libmicrohttpd has sent the 101 and let go of it. */
#pragma once

#include "broker/gateway/exchange.h"

#include <microhttpd.h>

/* An MHD_UpgradeHandler; `arg` is the exchange. */
void relay_start(void *arg, struct MHD_Connection *connection, void *context, const char *early,
                 size_t early_len, MHD_socket fd, struct MHD_UpgradeResponseHandle *handle);
/* Has the loop look at the transfer again. */
void relay_wake(struct relay *relay);
/* Closes the connection if it is still open. */
void relay_drop(struct relay **slot);
