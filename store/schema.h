/* The store's format. */
#pragma once

#include "store/store.h"

/* Whether store_open would migrate it. */
bool store_is_older(struct store *store);
/* Refuses a file that is not a store, or whose format is newer than this program's. */
MUST_USE bool schema_check(struct store *store, struct err *err);
MUST_USE bool schema_format(struct store *store, int64_t *out, struct err *err);
/* Brings an empty or older store to the current format, in the open transaction. */
MUST_USE bool schema_migrate(struct store *store, struct err *err);
