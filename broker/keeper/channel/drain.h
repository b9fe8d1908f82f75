/* Stopping the broker, so that a restart fails no new request.
 *
 * From drain_begin on, the tasks' sockets take no new connection; the shim holds those for the next
 * broker. The gateways serve the connections that they have, and those still in a listen queue. The
 * keeper exits when no client and no job is left, after 10 s, or at a second signal. The admin
 * socket answers until then, so ending access works throughout; only new tasks are refused. */
#pragma once

#include "broker/keeper/model/keeper.h"

/* Refuses new work, and lets the gateways finish theirs. */
void drain_begin(const struct actor *by);
/* broker.start or broker.stop; without `by`, in the name of the broker's own user. */
struct record_draft broker_record(enum event event, const struct actor *by);
