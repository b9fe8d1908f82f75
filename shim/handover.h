/* What `chit run` hands to the shim that is its sandbox's first process:
 *   {"grants"?, "env": {NAME: value}, "memory": bytes, "processes", "control": FD,
 *    "terminal"?: FD}
 * With the grants at hand, a command that makes no request starts no gateway. */
#pragma once

#include "base/err.h"

struct handover {
    json_t *document;
    int control; /* see exec_plan */
};

/* Reads the document from a descriptor, given in decimal, and applies it to this process. */
MUST_USE bool handover_accept(const char *descriptor, struct handover *out, struct err *err);
void handover_drop(struct handover *handover);
