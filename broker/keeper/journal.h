/* Group commit. All that one turn of the loop writes goes into one transaction with one sync.
 *
 * What gives access is written with journal_write, and waits for the commit; if that fails, its
 * waiter undoes it. What ends access has happened already, so it is kept, and written again until
 * a commit succeeds. */
#pragma once

#include "base/list.h"
#include "base/loop.h"
#include "store/store.h"

struct keeper;

struct journal {
    bool open, checkpoint_due;
    int64_t durable_seq;
    int64_t failed_at, retry_at; /* Unix ms and clock_boot; 0 while writing works */
    /* How long a commit waits for the disk: the shorter of the last two, so that a single stall
     * does not count. */
    int64_t sync_ms, last_sync_ms;
    struct err problem;
    bool spoiled; /* a write of the open transaction failed */
    struct list waiters;
    struct list observers; /* woken before the waiters, but they do not hurry a commit */
    struct timer commit, checkpoint, scrub;
    json_t *records;   /* kept */
    json_t *rows;      /* kept: [kind, name, value or null], by kind and name */
    struct buf leases; /* kept: the numbers of the lease rows to delete */
};

MUST_USE bool journal_open(struct keeper *keeper, struct err *err);

/* Opens the transaction, and gives the seq that the next record will have. */
MUST_USE bool journal_next_seq(struct keeper *keeper, int64_t *seq, struct err *err);
/* Adds a record, which it takes. Then wait for it. */
MUST_USE bool journal_write(struct keeper *keeper, json_t *record, struct err *err);
/* Reports that a direct write to the open transaction failed. Returns false. */
bool journal_spoil(struct keeper *keeper, struct err *err);
/* Wakes at the next commit. A waiter may answer, undo or start a job, but not commit. */
void journal_wait(struct keeper *keeper, struct waiter *waiter, wake_fn *wake);

/* These take their values. A NULL row is deleted. */
void journal_keep(struct keeper *keeper, json_t *record);
void journal_keep_row(struct keeper *keeper, enum vault_kind kind, const char *name, json_t *row);
void journal_keep_lease_end(struct keeper *keeper, int64_t number);

/* Commits now. False if anything is not durable. */
bool journal_commit(struct keeper *keeper);
/* Commits if anybody waits. Call it before ending access, so that nothing is half issued. */
void journal_settle(struct keeper *keeper);
/* Clears old ciphertext from the file, now or as soon as readers let it. */
void journal_scrub(struct keeper *keeper);
