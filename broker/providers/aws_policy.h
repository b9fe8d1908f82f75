/* The STS session policy that a scope's rules amount to. */
#pragma once

#include "base/json.h"

/* Refuses a scope that a session policy cannot express, or that hands out credentials unasked. */
MUST_USE bool aws_policy_check(const json_t *bound, const char *region, struct err *err);
/* Appends the session policy: the rules of `bound`, and a Deny of everything from `deadline` on.
 * With no `bound` it allows nothing of use. */
MUST_USE bool aws_policy_write(const json_t *bound, const char *region, int64_t deadline,
                               struct buf *out, struct err *err);
