/* TRANSITION: what chain.c includes, and the functions of store.c and chain.c that only store/
 * calls. They belong in store.h and chain.h. */
#pragma once

#include "store/db.h"

/* Takes the writer's lock of the store at `path`, which need not exist. */
MUST_USE bool store_lock(const char *path, int *out, struct err *err);
/* Opens for writing a copy that nobody else knows of, so without the lock. Errors name `original`.
 */
MUST_USE bool store_open_copy(const char *path, const char *original, const struct unseal *unseal,
                              struct store **out, struct err *err);
/* Moves all that is committed into the main file, and leaves the WAL empty. */
MUST_USE bool store_truncate_wal(struct store *store, struct err *err);

/* Finds the newest record. */
MUST_USE bool chain_load_head(struct store *store, struct err *err);
