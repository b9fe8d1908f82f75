/* What `chit run` hands to the shim that is its sandbox's first process:
 *   {"grants"?, "env": {NAME: value}, "memory": bytes, "processes", "control": FD,
 *    "terminal"?: FD, "relay"?: FD, "repositories": [PATH], "mounts": [PATH]}
 * With the grants at hand, a command that makes no request starts no gateway. exec_command
 * describes the socket `control`, and lender.h the socket `relay`. */
#pragma once

#include "base/err.h"

/* Reads the document from a descriptor, given in decimal, and applies it to this process. */
MUST_USE bool handover_accept(const char *descriptor, json_t **out, struct err *err);
