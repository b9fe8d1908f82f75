/* The front end for HTTP/1.1: two libmicrohttpd daemons, one plain and one that ends TLS. Neither
 * listens: connections are handed to them. Two limits of this version or library end here: a reset
 * cuts the whole connection, and a reply waits for the end of its request. */
#pragma once

#include "broker/gateway/net/client.h"

extern const struct front_end http1_front_end;

/* Due in each turn of the loop. Serves what is ready, and says whether more is. */
bool http1_server_run(void);
/* Once no client is left. */
void http1_server_close(void);
