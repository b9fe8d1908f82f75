/* Carries connections to the task's socket, without reading them: those to the proxy port, and
 * those to the addresses that names resolve to. */
#pragma once

#include "base/err.h"

/* Listens on a free port of 127.0.0.1 for clients that know they use a proxy. */
MUST_USE bool forward_listen(unsigned *port, struct err *err);
/* Forwards for as long as the process turns its loop, which must be open. */
MUST_USE bool forward_start(struct err *err);
/* Takes a listener for clients that believe they reach the host itself, and serves it at once. */
void forward_transparently(int listener);
