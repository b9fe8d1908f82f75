/* The store's format. store.h declares what is public of it. */
#pragma once

#include "store/store.h"

/* Refuses a file that is not a store, or whose format is newer than this program's. */
MUST_USE bool schema_check(struct store *store, struct err *err);
MUST_USE bool schema_format(struct store *store, int64_t *out, struct err *err);
/* Brings an empty or older store to the current format, in the open transaction. */
MUST_USE bool schema_migrate(struct store *store, struct err *err);
