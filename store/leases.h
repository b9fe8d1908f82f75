/* All lease rows at once. store.h declares the public functions. */
#pragma once

#include "store/handle.h"

/* Authenticates every row, which is under `old`, under the current keys. */
MUST_USE bool leases_reseal(struct store *store, const struct keys *old, struct err *err);
MUST_USE bool leases_check(struct store *store, struct err *err);
