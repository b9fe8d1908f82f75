/* Lets a client that knows of no proxy reach the gateway: each name resolves to a loopback address,
 * and the shim takes the connections to it. docs/network.md has the design. */
#pragma once

#include "shim/tool_setup.h"

/* Opens the name server. Where that cannot be done it says so on standard error, and only the
 * proxy variables work. */
void names_open(const struct tools *tools);
/* Serves for as long as the process turns its loop, which must be open. */
MUST_USE bool names_start(struct err *err);
