/* Stopping the broker, so that a restart fails no new request.
 *
 * From keeper_stop on, the tasks' sockets take no new connection; the shim holds those for the next
 * broker. The gateways serve the connections that they have, and those still in a listen queue. The
 * keeper exits when no client and no job is left, after 10 s, or at a second signal. The admin
 * socket answers until then, so ending access works throughout; only new tasks are refused. */
#pragma once

#include "broker/keeper/keeper.h"

/* After keeper_stop: runs the loop through the drain, and closes the store. */
MUST_USE bool keeper_close(struct keeper *keeper, struct err *err);

/* systemd's readiness protocol: one datagram to the socket that it names. */
void tell_supervisor(const char *state);
/* broker.start or broker.stop; without `by`, in the name of the broker's own user. */
json_t *broker_record(const char *event, const struct actor *by);
