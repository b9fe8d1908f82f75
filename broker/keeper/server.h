/* The admin socket's HTTP server, on the keeper's loop. */
#pragma once

#include "broker/keeper/roles.h"

MUST_USE bool server_open(struct keeper *keeper, struct err *err);
/* Removes the socket, after the loop's last turn. Callers in its queue can tell that they were not
 * heard. */
void server_close(void);
bool server_is_busy(void);

/* Replies to a call that ended access, whether or not that could be recorded. It takes `body`, an
 * object or an array of them, and adds `recorded` and what is still `usable` under each one's `id`.
 * It first gives revocations a moment, so that the reply can say that nothing is. */
bool call_reply_ended(struct call *call, json_t *body);

/* routes.c: the route, with the segment for its "*" from malloc. */
const struct route *route_find(const char *method, const char *path, char **arg, struct err *err);
