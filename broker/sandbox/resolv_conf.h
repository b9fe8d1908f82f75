/* The sandbox's /etc/resolv.conf. */
#pragma once

#include "broker/sandbox/layout.h"

/* Points every resolver at the shim's name server. */
void resolv_conf_add(struct layout *layout);
