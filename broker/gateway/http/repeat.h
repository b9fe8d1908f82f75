/* When a request may go upstream more than once, under its one decision and record. No I/O. */
#pragma once

#include "base/clock.h"
#include "broker/gateway/http/reply.h"

struct repeat {
    bool only_reads; /* so it does no harm to send it twice */
    bool is_git;
    const char *lease, *origin;
    int64_t fresh_until; /* until then, its credential may be unknown to parts of the upstream */
    int64_t pause;       /* the last one */
};

/* For an action that the keeper allowed with the answer `use`. It borrows from both. */
struct repeat repeat_for(const json_t *action, const json_t *use, int64_t now);

/* If the reply may only mean that the credential is too new, the ms after which to send the request
 * again. Otherwise 0. */
int64_t repeat_pause(struct repeat *repeat, const struct reply *reply, int64_t now);
