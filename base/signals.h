/* Signals as bytes on a descriptor, for a process that waits on several things at once. */
#pragma once

#include "base/err.h"

#include <signal.h>

/* Blocks the signals of a 0-ended list, and gives a signalfd for them. `before` may be NULL. */
MUST_USE bool signals_catch(const int *list, sigset_t *before, int *fd, struct err *err);
