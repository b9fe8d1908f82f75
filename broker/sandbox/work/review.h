/* `chit keep` and `chit discard`. */
#pragma once

#include "broker/sandbox/work/work.h"

struct decided {
    size_t files;          /* that were changed in the checkout */
    struct texts problems; /* what stays as it is, and why */
    struct texts remarks;
};

void decided_drop(struct decided *decided);
/* Puts the agent's work into the checkout: all of it, or with `paths`, the host's, only the files
 * in them. What git would obey in a repository of the agent's is taken only where it is named. */
MUST_USE bool work_keep(struct work *work, const struct texts *paths, struct decided *out,
                        struct err *err);
/* Takes back all that has not been kept. */
MUST_USE bool work_discard(struct work *work, struct decided *out, struct err *err);
