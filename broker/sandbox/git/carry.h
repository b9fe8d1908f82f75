/* Makes changes of state in the host's git directory. Each is checked, is made by the host's git,
 * and is made only where the host still has the value that it changes from. */
#pragma once

#include "broker/sandbox/git/mirror.h"

enum carry_mode {
    CARRY_LIVE,  /* the agent still runs: a new submodule waits, and nothing is noted */
    CARRY_FINAL, /* notes say what stays behind */
    CARRY_BACK,  /* to a state that was the user's own */
};

/* Carries what differs between the saved base and `target`, and saves the new base. *stuck, which
 * may be NULL, is set if a change of the user's stood in the way of another. */
MUST_USE bool carry_state(const struct mirrors *mirrors, struct mirror *mirror,
                          const struct listing *target, enum carry_mode mode, bool *stuck,
                          struct err *err);
