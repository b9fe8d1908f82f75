/* Backups: a store in one file, still sealed by the slots that it had at the time. */
#pragma once

#include "store/store.h"

/* What store_backup checks first: that it may read `path`, and `file` is free. */
MUST_USE bool store_backup_check(const char *path, const char *file, bool replace, struct err *err);
/* Writes one consistent snapshot, whole or not at all. It needs no key and is safe beside a writer.
 * Without `replace`, an existing file is ERR_CONFLICT. Gives {"broker", "records"}. */
MUST_USE bool store_backup(const char *path, const char *file, bool replace, json_t **out,
                           struct err *err);

/* What store_restore checks first: that no broker runs on `path`, and that it may be replaced. */
MUST_USE bool store_restore_check(const char *path, bool replace, struct err *err);
/* Makes the store at `path` from a backup, once every vault row and the head of the chain prove
 * authentic; the caller verifies the chain itself. Tasks and leases are dropped, and a
 * `broker.restore` record begins a new broker id. An existing store is ERR_CONFLICT, or with
 * `replace` is renamed. Gives {"broker", "previous_broker", "records", "replaced": path or null}.
 */
MUST_USE bool store_restore(const char *file, const char *path, const struct unseal *unseal,
                            bool replace, json_t **out, struct err *err);
