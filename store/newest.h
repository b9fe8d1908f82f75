/* Noticing a store that has gone back in time. None of this needs a key. */
#pragma once

#include "store/store.h"

/* The hint that tells a store that has gone back in time from other damage. */
#define BEHIND_HINT                                                                                \
    "if chit.db-wal was lost, or an older chit.db was copied in, put the right files back; or go " \
    "on from what is left with `chit salvage`, which ends all tasks; or `chit restore FILE "       \
    "--force`"

/* ERR_DAMAGED unless the chain holds this record or has archived it. `witness` names the file that
 * it comes from. */
MUST_USE bool store_check_holds(struct store *store, int64_t seq, struct reader record,
                                const char *witness, struct err *err);
/* ERR_DAMAGED unless the chain holds the record that the file beside the store names, if there is
 * such a file. store_open does this itself. */
MUST_USE bool store_check_newest(struct store *store, struct err *err);

/* For store/ only. */

/* Notes the newest record, after a commit. It cannot fail its caller. */
void newest_note(struct store *store);
/* Removes the note, before a new store takes the place of one that has gone. */
void newest_forget(const char *path);
