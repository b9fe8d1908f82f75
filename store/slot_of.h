#pragma once

#include "store/store.h"

/* The id of the slot that this opens in the store at `path`, or 0. It only reads. */
int64_t store_slot_of(const char *path, const struct unseal *unseal);
