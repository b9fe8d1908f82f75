/* The two libmicrohttpd daemons, one plain and one that ends TLS, run from the gateway's loop.
 * Neither listens: connections are handed to them. */
#pragma once

#include "broker/gateway/net/client.h"

/* Takes the client. It is freed when its connection closes, which may be at once. */
void server_adopt(struct client *client);
/* Only from inside a callback of this client's connection. */
void server_pause(struct client *client);
/* Has the client's exchange looked at again. */
void server_wake(struct client *client);

/* Serves what is ready, and says whether more is. */
bool server_run(void);
/* Once no client is left. */
void server_close(void);
