/* Carries connections from a loopback port to the task's socket, without reading them. */
#pragma once

#include "base/err.h"

/* Listens on a free port of 127.0.0.1. Unless `shared`, it refuses a network namespace with more
 * than loopback, where others could reach the port and so use the task's grants. */
MUST_USE bool forward_listen(bool shared, int *listener, unsigned *port, struct err *err);

struct forwarder;

/* The forwarder borrows the listener. */
MUST_USE bool forwarder_open(int listener, struct forwarder **out, struct err *err);
void forwarder_drop(struct forwarder **slot);
/* Makes forwarder_run return whenever `fd` can be read. */
MUST_USE bool forwarder_wake_on(struct forwarder *forwarder, int fd, struct err *err);
MUST_USE bool forwarder_run(struct forwarder *forwarder, struct err *err);
