/* The address guard. Whoever controls a name under a wildcard, or a URL in a reply, must not be
 * able to point the gateway at the networks around its host. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* False for private, loopback, link-local, multicast and reserved addresses, also where IPv6 wraps
 * an IPv4 one, and for any other family. */
bool address_is_public(const struct sockaddr *address);
