/* Transactions. What the handle keeps in memory commits and rolls back with the file. */
#include "store/db.h"
#include "store/head.h"
#include "store/internal.h"
#include "store/newest.h"
#include "store/reserve.h"
#include "store/vault.h"

static bool run(struct store *store, const char *sql, struct err *err)
{
    int64_t unused = 0;

    return db_number(store, sql, NULL, &unused, err);
}

bool store_begin(struct store *store, struct err *err)
{
    if (!store->keys)
        return err_set(err, ERR_INTERNAL, "report this as a bug", "the store is open for reading");
    return run(store, "BEGIN IMMEDIATE", err);
}

bool store_commit(struct store *store, struct err *err)
{
    if (store->must_scrub && !vault_rewrite(store, err))
        return false;
    if ((store->state.seq != store->durable_state.seq || store->rows_changed) &&
        !head_save(store, err))
        return false;
    if (!db_write(store, "COMMIT", NULL, err))
        return false;
    store->durable_state = store->state;
    *store->durable_keys = *store->keys;
    store->must_scrub = store->rows_changed = false;
    newest_note(store);
    reserve_top_up(store);
    return true;
}

void store_rollback(struct store *store)
{
    if (!sqlite3_get_autocommit(store->db))
        (void)sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
    store->state = store->durable_state;
    if (store->keys)
        *store->keys = *store->durable_keys;
    store->write_failed = store->must_scrub = store->rows_changed = false;
}

bool store_truncate_wal(struct store *store, struct err *err)
{
    int result = sqlite3_wal_checkpoint_v2(store->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);

    if (result == SQLITE_BUSY)
        return err_set(err, ERR_UNAVAILABLE, "try again once that reader is done",
                       "old ciphertext stays in the store while a query or a backup reads it");
    return result == SQLITE_OK || db_fail(store, err);
}
