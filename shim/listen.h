/* The proxy port. */
#pragma once

#include "base/err.h"

/* Listens on a free port of 127.0.0.1. Unless `shared`, it refuses a network namespace with more
 * than loopback, where others could reach the port and so use the task's grants. */
MUST_USE bool listen_on_loopback(bool shared, int *listener, unsigned *port, struct err *err);
