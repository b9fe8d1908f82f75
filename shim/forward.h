/* Carries connections from a loopback port to the task's socket, without reading them. */
#pragma once

#include "base/err.h"

/* Forwards for as long as the process turns its loop, which must be open. Borrows the listener. */
MUST_USE bool forward_start(int listener, struct err *err);
