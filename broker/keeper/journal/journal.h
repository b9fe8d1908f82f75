/* Group commit. All that one turn of the loop writes goes into one transaction with one sync.
 *
 * What gives access is written with journal_write, and waits for the commit; if that fails, its
 * waiter undoes it. What ends access has happened already, so it is kept, and written again until
 * a commit succeeds. Every function that is given a record takes it, and leaves the draft empty. */
#pragma once

#include "base/list.h"
#include "broker/record/builder.h"
#include "store/vault.h"

struct journal_status {
    int64_t durable_seq;
    int64_t failed_at;  /* Unix ms at which commits began to fail; 0 while they work */
    struct err problem; /* why they fail */
    /* How long a commit waits for the disk: the shorter of the last two, so that a single stall
     * does not count. */
    int64_t sync_ms;
    int64_t commits, failed_commits;
};

/* From here on the journal makes all writes to the store. */
void journal_open(struct store *store);
/* Commits and signs what is left, in the store's reserve if the disk is full. */
MUST_USE bool journal_close(struct err *err);
const struct journal_status *journal_status(void);

/* What gives access */

/* Opens the transaction, and gives the seq that the next record will have. */
MUST_USE bool journal_next_seq(int64_t *seq, struct err *err);
/* Adds a record to the open transaction. Then wait for it. */
MUST_USE bool journal_write(struct record_draft *record, struct err *err);
/* Reports that a direct write to the open transaction failed. Returns false. */
bool journal_fail(struct err *err);
/* Wakes at the next commit. A waiter may answer, undo or start a job, but not commit. */
void journal_wait(struct waiter *waiter, wake_fn *wake);
/* Wakes just before those that wait, and does not hurry the commit. */
void journal_observe(struct waiter *waiter, wake_fn *wake);

/* What ends access */

void journal_keep(struct record_draft *record);
/* Takes `row`. NULL deletes the row. */
void journal_keep_row(enum vault_kind kind, const char *name, json_t *row);
void journal_keep_lease_end(int64_t number);
/* Makes the next commit end in a checkpoint. */
void journal_sign_next(void);

/* Committing */

/* Commits now. False if anything is not durable. */
bool journal_commit(void);
/* Commits if anybody waits. Call it before ending access, so that nothing is half issued. */
void journal_settle(void);
/* Makes all records durable and signed, and adds the newest checkpoint's bytes to `record`. */
MUST_USE bool journal_checkpoint(struct buf *record, struct err *err);
/* Clears old ciphertext from the file, now or as soon as readers let it. */
void journal_scrub(void);

/* Changes that need a transaction of their own */

typedef bool store_change_fn(struct store *store, void *context, struct err *err);
/* Commits what is waiting, then runs `change` and appends `record`; either may be NULL. On true
 * both are durable; on false neither happened. */
MUST_USE bool journal_transact(store_change_fn *change, void *context, struct record_draft *record,
                               struct err *err);
/* For a change that writes records itself. It leaves the draft as it is. */
MUST_USE bool journal_append(const struct record_draft *record, struct err *err);
/* For archiving: as journal_transact, with a checkpoint at the end. If the disk is full it uses the
 * store's reserve, and then what is kept stays for a later commit. `change` may run twice. */
MUST_USE bool journal_make_room(store_change_fn *change, void *context, struct err *err);
/* After the last such step: lets records use what was freed, beginning with those that are kept. */
void journal_use_room(void);
