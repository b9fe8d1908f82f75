/* The sums of the vault's and the leases' rows. For store/ only. */
#pragma once

#include "store/store.h"

struct query;
struct value;

enum { DIGEST_SIZE = 32, ROW_SUM_LANES = 1024 };

/* A restore or a salvage drops the second group, and can still vouch for the first. */
enum row_group { ROWS_LASTING, ROWS_OF_TASKS, ROW_GROUPS };

/* The sum of a group's rows. A zeroed one is that of no rows. */
struct row_sum {
    uint16_t lanes[ROW_SUM_LANES]; /* little-endian */
    bool has_digest;
    char digest[2 * DIGEST_SIZE + 1];
};

enum row_table { TABLE_VAULT, TABLE_LEASES };

/* The columns that rows_require expects. */
#define SELECT_VAULT "SELECT kind, name, sealed, rowid FROM vault "
#define SELECT_LEASES                                                                              \
    "SELECT number, task, grant_id, token_hash, issued_at, expires_at, deadline, flags, mac"       \
    " FROM leases ORDER BY number"
/* Stands for the leases where a kind of vault row is asked for. */
#define LEASE_KIND "lease"

/* Sets the sums from the file. */
MUST_USE bool rows_add_up(struct store *store, struct err *err);
/* Does rows_add_up for a writer, in a transaction, and remembers each row. Until then, rows_put,
 * rows_delete and both rows_require do nothing. */
MUST_USE bool rows_bind(struct store *store, struct err *err);
/* After a row was written with these columns, or deleted by those of its primary key. */
MUST_USE bool rows_put(struct store *store, enum row_table table, const struct value *columns,
                       struct err *err);
MUST_USE bool rows_delete(struct store *store, enum row_table table, const struct value *key,
                          struct err *err);
/* ERR_DAMAGED unless the current row is in the sum, or the sum has this many of the kind. */
MUST_USE bool rows_require(const struct query *query, enum row_table table, struct err *err);
MUST_USE bool rows_require_count(struct store *store, const char *kind, size_t count,
                                 struct err *err);
/* Deletes all tasks, counters and leases. */
MUST_USE bool rows_forget_tasks(struct store *store, struct err *err);
/* In hex; borrowed from the sum. */
const char *rows_digest(struct row_sum *sum);
