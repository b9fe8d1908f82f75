#include "broker/keeper/keeper.h"

#include "store/reserve.h"

#include <string.h>
#include <sys/param.h>

enum {
    KEPT_COMMIT_MS = 50, /* the design allows a `result` 100 ms */
    CHECKPOINT_MS = 800,
    RETRY_MS = 250,
    SCRUB_RETRY_MS = 1000,
    /* With more kept records than this, a request does not wait for them to be written in vain. */
    CHEAP_RETRY_RECORDS = 64,
};

bool journal_open(struct keeper *keeper, struct err *err)
{
    struct journal *journal = &keeper->journal;

    journal->records = json_array();
    journal->rows = json_object();
    journal->durable_seq = audit_last_seq(keeper->store);
    return (journal->records && journal->rows) || err_no_memory(err);
}

static void commit_due(struct timer *timer)
{
    journal_commit(OWNER(timer, keeper, journal.commit));
}

static void checkpoint_due(struct timer *timer)
{
    struct keeper *keeper = OWNER(timer, keeper, journal.checkpoint);

    keeper->journal.checkpoint_due = true;
    journal_commit(keeper);
}

bool journal_spoil(struct keeper *keeper, struct err *err)
{
    struct journal *journal = &keeper->journal;

    if (err->code != ERR_CANNOT_RECORD)
        err_set(err, ERR_CANNOT_RECORD, err->hint, "cannot record: %s", err->message);
    journal->problem = *err;
    journal->spoiled = true;
    timer_soon(&journal->commit, commit_due);
    return false;
}

static bool append(struct keeper *keeper, const json_t *record, struct err *err)
{
    return audit_append(keeper->store, record, err) || journal_spoil(keeper, err);
}

static bool begin(struct keeper *keeper, struct err *err)
{
    struct journal *journal = &keeper->journal;
    size_t kept = json_array_size(journal->records);

    if (journal->spoiled ||
        (!journal->open && kept > CHEAP_RETRY_RECORDS && clock_boot() < journal->retry_at)) {
        *err = journal->problem;
        return false;
    }
    if (journal->open)
        return true;
    journal->open = true;
    if (!store_begin(keeper->store, err))
        return journal_spoil(keeper, err);
    for (size_t i = 0; i < kept; i++)
        if (!append(keeper, json_array_get(journal->records, i), err))
            return false;
    return true;
}

bool journal_next_seq(struct keeper *keeper, int64_t *seq, struct err *err)
{
    if (!begin(keeper, err))
        return false;
    timer_after(&keeper->journal.commit, KEPT_COMMIT_MS, commit_due);
    *seq = audit_last_seq(keeper->store) + 1;
    return true;
}

bool journal_write(struct keeper *keeper, json_t *record, struct err *err)
{
    json_auto_t *owned = record;

    if (!record)
        return err_no_memory(err);
    if (!begin(keeper, err))
        return false;
    /* Nothing of a record that is too large was written, so only its own request fails. */
    return audit_append(keeper->store, owned, err) ||
           (err->code != ERR_TOO_LARGE && journal_spoil(keeper, err));
}

void journal_wait(struct keeper *keeper, struct waiter *waiter, wake_fn *wake)
{
    waiter_add(&keeper->journal.waiters, waiter, wake);
    timer_soon(&keeper->journal.commit, commit_due);
}

static void commit_kept(struct keeper *keeper, bool stored)
{
    struct journal *journal = &keeper->journal;
    struct err err;

    if (!stored && !err_no_memory(&err))
        log_error("record.lost", &err);
    if (!journal->failed_at)
        timer_after(&journal->commit, KEPT_COMMIT_MS, commit_due);
}

void journal_keep(struct keeper *keeper, json_t *record)
{
    struct journal *journal = &keeper->journal;
    struct err err;
    bool stored = json_array_append_new(journal->records, record) == 0;

    /* Otherwise the next transaction begins with it. */
    if (stored && journal->open && !journal->spoiled)
        append(keeper, record, &err);
    commit_kept(keeper, stored);
}

void journal_keep_row(struct keeper *keeper, enum vault_kind kind, const char *name, json_t *row)
{
    AUTO_FREE char *key = text_format("%d/%s", kind, name);
    json_t *entry = json_pack("[i, s, o?]", kind, name, row);

    commit_kept(keeper, json_object_set_new(keeper->journal.rows, key, entry) == 0);
}

void journal_keep_lease_end(struct keeper *keeper, int64_t number)
{
    buf_add(&keeper->journal.leases, &number, sizeof number);
    commit_kept(keeper, !keeper->journal.leases.failed);
}

static bool write_kept_rows(struct keeper *keeper, struct err *err)
{
    const struct journal *journal = &keeper->journal;
    const char *key;
    json_t *entry;

    json_object_foreach (journal->rows, key, entry) {
        enum vault_kind kind = (enum vault_kind)json_integer_value(json_array_get(entry, 0));
        const char *name = json_string_value(json_array_get(entry, 1));
        const json_t *row = json_array_get(entry, 2);

        if (json_is_null(row) ? !vault_delete(keeper->store, kind, name, err)
                              : !vault_put(keeper->store, kind, name, row, err))
            return false;
    }
    for (size_t at = 0; at < journal->leases.len; at += sizeof(int64_t)) {
        int64_t number;

        memcpy(&number, journal->leases.data + at, sizeof number);
        if (!lease_row_delete(keeper->store, number, err))
            return false;
    }
    return true;
}

/* A copy kept outside the database is what shows a cut tail or a rollback later. */
static void log_checkpoint(const struct buf *record)
{
    json_t *fields = NULL;
    struct err err;

    if (record->len && json_parse(reader_of(record->data, record->len), &fields, &err))
        log_event(LOG_LEVEL_INFO, "checkpoint", json_pack("{s:o}", "checkpoint", fields));
}

static void committed(struct keeper *keeper)
{
    struct journal *journal = &keeper->journal;

    keeper->counters[COUNT_COMMITS]++;
    if (journal->failed_at)
        log_event(LOG_LEVEL_INFO, "store.recovered", NULL);
    journal->failed_at = journal->retry_at = 0;
    journal->checkpoint_due = false;
    journal->durable_seq = audit_last_seq(keeper->store);
    json_array_clear(journal->records);
    json_object_clear(journal->rows);
    buf_drop(&journal->leases);
    if (audit_unsigned(keeper->store))
        timer_after(&journal->checkpoint, CHECKPOINT_MS, checkpoint_due);
    waiters_wake(&journal->observers, NULL);
    waiters_wake(&journal->waiters, NULL);
}

static void failed(struct keeper *keeper)
{
    struct journal *journal = &keeper->journal;
    struct err problem = journal->problem;

    store_rollback(keeper->store);
    keeper->counters[COUNT_COMMIT_FAILURES]++;
    if (!journal->failed_at) {
        journal->failed_at = clock_wall();
        log_error("store.failed", &problem);
        /* This also gives each retry something to write. */
        journal_keep(keeper, json_pack("{s:s, s:o, s:o}", "event", "broker.outage", "since",
                                       json_time(journal->failed_at), "reason",
                                       json_text(problem.message)));
    }
    /* A commit that only found it too early to try must not put the next try off. */
    if (clock_boot() >= journal->retry_at)
        journal->retry_at = clock_boot() + RETRY_MS;
    timer_at(&journal->commit, journal->retry_at, commit_due);
    waiters_wake(&journal->observers, &problem);
    waiters_wake(&journal->waiters, &problem);
}

static bool sync_store(struct keeper *keeper, struct err *err)
{
    struct journal *journal = &keeper->journal;
    int64_t started = clock_boot();

    if (!store_commit(keeper->store, err))
        return false;
    int64_t took = clock_boot() - started;
    journal->sync_ms = MIN(took, journal->last_sync_ms);
    journal->last_sync_ms = took;
    return true;
}

/* Ends the transaction, whose writes were `ok` or else failed with *err. `checkpoint` gets the
 * bytes of the checkpoint, if one is due. */
static bool conclude(struct keeper *keeper, bool ok, struct buf *checkpoint, struct err *err)
{
    struct journal *journal = &keeper->journal;
    /* A change may bring its own checkpoint, as that of the signing key does. */
    bool signs = journal->checkpoint_due || (!audit_unsigned(keeper->store) &&
                                             audit_last_seq(keeper->store) != journal->durable_seq);

    ok = ok && (!signs || audit_checkpoint(keeper->store, checkpoint, err)) &&
         sync_store(keeper, err);
    if (!ok)
        journal_spoil(keeper, err);
    journal->open = journal->spoiled = false;
    timer_stop(&journal->commit);
    if (!ok) {
        failed(keeper);
        return false;
    }
    if (audit_last_seq(keeper->store) != journal->durable_seq)
        log_checkpoint(checkpoint);
    committed(keeper);
    return true;
}

static bool commit(struct keeper *keeper, struct buf *checkpoint, struct err *err)
{
    return conclude(keeper, begin(keeper, err) && write_kept_rows(keeper, err), checkpoint, err);
}

bool journal_commit(struct keeper *keeper)
{
    AUTO(buf) checkpoint = {0};
    struct err err;

    return commit(keeper, &checkpoint, &err);
}

void journal_settle(struct keeper *keeper)
{
    if (list_linked(&keeper->journal.waiters) || keeper->journal.spoiled)
        journal_commit(keeper);
}

bool journal_checkpoint(struct keeper *keeper, struct buf *record, struct err *err)
{
    keeper->journal.checkpoint_due = true;
    if (commit(keeper, record, err))
        return true;
    if (!keeper->stopping)
        return false;
    /* What is kept would be lost with the process. */
    reserve_release(keeper->store);
    keeper->journal.retry_at = 0;
    buf_truncate(record, 0);
    bool ok = commit(keeper, record, err);
    reserve_reclaim(keeper->store);
    return ok;
}

bool journal_transact(struct keeper *keeper, store_change_fn *change, void *context, json_t *record,
                      struct err *err)
{
    json_auto_t *owned = record;
    AUTO(buf) checkpoint = {0};

    journal_settle(keeper);
    if (!begin(keeper, err))
        return false;
    /* Rows that were kept earlier must not land on top of the change. */
    if (!write_kept_rows(keeper, err))
        return journal_spoil(keeper, err);
    if ((change && !change(keeper->store, context, err)) ||
        (owned && !audit_append(keeper->store, owned, err))) {
        /* Nobody waits, and what is kept is written again, so this loses nothing. */
        store_rollback(keeper->store);
        keeper->journal.open = false;
        timer_after(&keeper->journal.commit, KEPT_COMMIT_MS, commit_due);
        return err->code == ERR_CANNOT_RECORD && journal_spoil(keeper, err);
    }
    return conclude(keeper, true, &checkpoint, err);
}

/* Without what is kept, of which there may be more than the reserve has room for. */
static bool transact_in_reserve(struct keeper *keeper, store_change_fn *change, void *context,
                                struct err *err)
{
    struct store *store = keeper->store;
    AUTO(buf) checkpoint = {0};

    reserve_release(store);
    bool ok = store_begin(store, err) && change(store, context, err) &&
              (!audit_unsigned(store) || audit_checkpoint(store, &checkpoint, err)) &&
              store_commit(store, err);
    if (ok) {
        keeper->counters[COUNT_COMMITS]++;
        keeper->journal.durable_seq = audit_last_seq(store);
        log_checkpoint(&checkpoint);
    } else {
        store_rollback(store);
    }
    reserve_reclaim(store);
    return ok;
}

bool journal_make_room(struct keeper *keeper, store_change_fn *change, void *context,
                       struct err *err)
{
    struct journal *journal = &keeper->journal;

    journal_settle(keeper);
    journal->checkpoint_due = true;
    if (!journal->failed_at) {
        if (journal_transact(keeper, change, context, NULL, err))
            return true;
        if (err->code != ERR_CANNOT_RECORD)
            return false;
    }
    if (journal->open || journal->spoiled)
        journal_commit(keeper);
    return transact_in_reserve(keeper, change, context, err);
}

void journal_use_room(struct keeper *keeper)
{
    journal_commit(keeper);
    store_share_room(keeper->store);
    keeper->journal.retry_at = 0;
    journal_commit(keeper);
}

static void scrub_due(struct timer *timer)
{
    journal_scrub(OWNER(timer, keeper, journal.scrub));
}

void journal_scrub(struct keeper *keeper)
{
    struct err err;

    if (journal_commit(keeper) && vault_scrub(keeper->store, &err))
        return;
    timer_after(&keeper->journal.scrub, SCRUB_RETRY_MS, scrub_due);
}
