/* The checkpoints in the broker's own log, as witnesses of what its store once held. */
#pragma once

#include "store/store.h"

/* Stands in each line of the log that holds a checkpoint. */
#define LOGGED_CHECKPOINT "\"event\":\"checkpoint\""

/* ERR_DAMAGED if the store lacks the newest checkpoint of its broker that is in the file at `path`,
 * or failing that in `path`.1. A log that cannot be read, or is no regular file, shows nothing. */
MUST_USE bool own_log_check(struct store *store, const char *path, struct err *err);
