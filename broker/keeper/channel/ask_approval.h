/* How an ask gets its approval: a proxied request waits for it, and the agent API polls. */
#pragma once

#include "broker/keeper/channel/ask.h"

/* `grant` is the one that is asked about: the ask's own, or one of the task at the top. */
bool ask_needs_approval(const struct ask *ask, struct grant *grant, enum approval_level level);
MUST_USE bool ask_await_approval(struct ask *ask, struct grant *grant, enum approval_level level,
                                 struct err *err);
/* Gives the approval that is pending for ask->grant, new if need be; or NULL if it has been allowed
 * since. A new one takes *proposed, if that is set. */
MUST_USE bool ask_poll_approval(struct ask *ask, enum approval_level level, struct grant **proposed,
                                const char *reason, struct approval **pending, struct err *err);
