/* Has the kernel bring every TCP connection to a name's address to one listener. So the shim hears
 * all ports and holds none, and a server in the sandbox can bind any of them, also on 0.0.0.0. */
#pragma once

#include "base/base.h"

#include <netinet/in.h>

/* Redirects to this port of 127.0.0.1. It needs CAP_NET_ADMIN, and nftables with NAT. Where the
 * network namespace `outlives` this process, the rule goes when the process does. */
MUST_USE bool redirect_install(unsigned port, bool outlives);
/* Where the client of an accepted socket meant to go, whether or not it was redirected. */
struct sockaddr_in redirect_destination(int client);
