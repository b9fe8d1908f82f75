/* What the user staged or committed on the host during a plain run is the user's, although it
 * happened in the agent's directory. */
#pragma once

#include "broker/sandbox/work/candidates.h"

/* For each candidate in the mirror's checkout that the user has staged, makes that version the one
 * before the run. `saved` is the snapshot's directory of copies. */
void users_changes_discount(struct work *work, struct mirror *mirror, const char *root,
                            const char *saved, struct candidates *candidates);
