/* Finding damage in a store's file, and reading around it. */
#pragma once

#include "store/store.h"

/* Reads every page, with no key; safe beside a writer. Damage is ERR_DAMAGED. */
MUST_USE bool store_check(const char *path, struct err *err);
/* Whether the list of tables and a key slot can be read, without which nothing can be decrypted. */
bool store_can_salvage(const char *path);

/* For store/ only. */

struct query;

/* Opens any database, with `flags` for SQLite. Nothing in it is looked at yet. */
MUST_USE bool store_open_unchecked(const char *path, int flags, struct store **out,
                                   struct err *err);
/* Visits each row that can be read. `sql` selects the rowid first, of the rows from the one that it
 * is given on, in that order. *whole is cleared if any had to be passed over. */
typedef bool row_visit(void *context, const struct query *row, struct err *err);
MUST_USE bool rows_around_damage(struct store *store, const char *sql, row_visit *visit,
                                 void *context, bool *whole, struct err *err);
/* For a store that cannot be salvaged. */
#define BEYOND_SALVAGE_HINT                                                                        \
    "nothing in it can be decrypted: run `chit stop`, then `chit restore BACKUP --force`, which "  \
    "keeps the damaged file; with no backup, move it away and run `chit init`"
