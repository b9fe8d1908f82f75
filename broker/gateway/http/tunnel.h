/* The start of a connection. libmicrohttpd cannot tunnel, so CONNECT is answered here, and the
 * connection then goes to the server that ends TLS. Any other goes to the plain one untouched. */
#pragma once

#include "broker/gateway/net/client.h"

void tunnel_await(struct client *client);
