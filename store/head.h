/* What shows that a store is the one that its broker last wrote. None of this needs a key. */
#pragma once

#include "store/store.h"

/* The hint that tells a store that has gone back in time from other damage. */
#define BEHIND_HINT                                                                                \
    "if chit.db-wal was lost, or an older chit.db was copied in, put the right files back; or go " \
    "on from what is left with `chit salvage`, which ends all tasks; or `chit restore FILE "       \
    "--force`"

/* Appends the bytes that a commit signs. `hash` is that of record `seq`, in hex, and `rows` is as
 * audit_head gives it. */
void head_add_message(struct buf *out, const char *broker, int64_t seq, const char *hash,
                      const char *rows);

/* ERR_DAMAGED unless the vault and the leases are as the head of a store of format 2 says. */
MUST_USE bool store_check_rows(struct store *store, struct err *err);

/* ERR_DAMAGED unless the chain holds this record or has archived it. `witness` names the file that
 * it comes from. */
MUST_USE bool store_check_holds(struct store *store, int64_t seq, struct reader record,
                                const char *witness, struct err *err);
/* The same for the record that the file beside the store names, if there is one. store_open does
 * this itself. */
MUST_USE bool store_check_newest(struct store *store, struct err *err);
