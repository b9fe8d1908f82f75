/* Where connections cannot be redirected, the shim listens on a name's own address: on the usual
 * ports, and on those that a grant names for it. */
#pragma once

#include "base/base.h"

/* Opens those that are not open yet. It asks the broker, so that later grants count. */
void host_ports_open(const char *name, uint32_t address);
