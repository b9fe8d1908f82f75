/* Making a sound store from what can still be read of a damaged one. */
#pragma once

#include "store/store.h"

/* Verifies the records of a database, and not its head. Damage is ERR_DAMAGED. */
typedef bool chain_check(const char *path, struct err *err);

/* Replaces the store at `path`, which is renamed and otherwise left as it is. The key slots and
 * each vault row that proves authentic are kept; tasks and leases are dropped, and the broker gets
 * a new id. A chain that is whole goes on with a `broker.restore` record. Otherwise the records
 * that can be read go into a file, and a new chain begins: one with a gap would never verify again.
 * `is_behind` says that the store is known to have gone back in time.
 *
 * Gives {"broker", "previous_broker": or null, "replaced": path, "records": how many were saved,
 * "records_file": path or null, "lost": [{"kind", "name"}], "lost_unnamed": whether more may be,
 * "confirmed": whether the rows that were kept are all, and the newest, that the broker wrote}. */
MUST_USE bool store_salvage(const char *path, const struct unseal *unseal, chain_check *verify,
                            bool is_behind, json_t **out, struct err *err);
