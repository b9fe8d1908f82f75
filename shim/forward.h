/* The proxy port. It carries connections to the task's socket, without reading them. */
#pragma once

#include "base/err.h"

/* Listens on a free port of 127.0.0.1. Unless `shared`, it refuses a network namespace with more
 * than loopback, where others could reach the port and so use the task's grants. */
MUST_USE bool forward_listen(bool shared, unsigned *port, struct err *err);
/* Forwards for as long as the process turns its loop, which must be open. */
MUST_USE bool forward_start(struct err *err);
