/* The sandbox's name server, over UDP and TCP. It asks nobody else. */
#pragma once

#include "shim/dns_message.h"

/* Binds port 53 of an address in host byte order. On failure errno has the cause. */
MUST_USE bool dns_server_open(uint32_t address);
/* Answers for as long as the process turns its loop. Does nothing if the port is not open. */
MUST_USE bool dns_server_start(dns_lookup_fn *lookup, struct err *err);
