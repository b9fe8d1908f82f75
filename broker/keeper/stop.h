/* Stopping the broker, so that a restart fails no new request.
 *
 *   running --keeper_stop--> draining --no client is left--> stopping --no job is left--> exit
 *                                `--------- 10 s, or a second signal ---------------------^
 *
 * Draining, the tasks' sockets take no new connection; the shim holds those for the next broker.
 * The gateways serve the connections that they have, and those still in a listen queue. Stopping
 * (keeper->stopping), no further upstream call starts. The admin socket answers until the exit, so
 * ending access works throughout. */
#pragma once

#include "broker/keeper/keeper.h"

/* True from keeper_stop on. */
bool keeper_is_draining(const struct keeper *keeper);
/* After keeper_stop: runs the loop through both stages, and closes the store. */
MUST_USE bool keeper_close(struct keeper *keeper, struct err *err);

/* systemd's readiness protocol: one datagram to the socket that it names. */
void tell_supervisor(const char *state);
/* broker.start or broker.stop; without `by`, in the name of the broker's own user. */
json_t *broker_record(const char *event, const struct actor *by);
