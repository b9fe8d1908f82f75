/* Records the admin calls that are refused for who made them, as `admin.deny`.
 *
 * Anybody can call, so the records are bounded. In each hour a caller's first refusals get a record
 * each. Further ones are counted by route, and summed up after 1 s, then after 2 s more, 4 s and so
 * on. When too many users are refused in one hour, the later ones share a count. */
#pragma once

#include "broker/keeper/admin/routes.h"

/* Nothing here is the caller's own text, which could be a secret in the wrong place. */
struct refused_call {
    struct actor by;
    const struct route *route; /* NULL for a connection that was turned away */
    const char *arg;           /* for the route's "*"; recorded only if something has that name */
    enum err_code code;
    struct refusal_cause cause;
};

void refused_record(const struct refused_call *refusal);
/* Writes the counts that wait, for a stop. */
void refused_flush(void);
