/* Joins two connected stream sockets, and carries their bytes both ways without reading them. */
#pragma once

#include "base/base.h"

typedef void bridge_closed_fn(void);

/* Takes both sockets, which must not block. The loop must be open. `closed` is called once both
 * directions have ended, which may be before this returns. */
void bridge_start(int near, int far, bridge_closed_fn *closed);
