/* The front end for CONNECT. It makes no stream: once the keeper has agreed, the connection has an
 * origin and is offered to the front ends again. */
#pragma once

#include "broker/gateway/net/client.h"

extern const struct front_end tunnel_front_end;
