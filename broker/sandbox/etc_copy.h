/* The sandbox's /etc: one read-only mount of a filtered copy; see etc_filter.h.
 *
 * Making a copy takes a tenth of a second, so copies are kept in HOME/etc. Each is named by a
 * digest of all that went into it, and a run only looks over /etc to work that name out. A run
 * holds a shared lock on its copy, and whoever makes a new one removes the old ones that nobody
 * holds. */
#pragma once

#include "broker/sandbox/hide.h"

/* The last step in making a layout, since the copy has a place for each other mount in /etc.
 * `privacy` is checked beside the layout's own. Keep *lock open while the sandbox runs. */
MUST_USE bool etc_copy_add(struct layout *layout, const struct hiding *hiding,
                           const struct privacy *privacy, const char *home, int *lock,
                           struct err *err);
