/* The part of carry_state that changes the index. The agent's file is never taken: its paths could
 * lead out of the checkout, and its times and flags could hide a change from `git status`. */
#pragma once

#include "broker/sandbox/git/carrier.h"

MUST_USE bool carry_index(struct carrier *carrier, struct err *err);
/* Has git note the times of the files whose entries were carried. For when no agent runs. */
void carry_refresh_index(const struct mirrors *mirrors, const struct mirror *mirror);
