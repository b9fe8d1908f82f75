/* Prepared statements, and SQLite's errors in our words. Values are bound in order, and borrowed
 * until the query is dropped. */
#pragma once

#include "store/handle.h"

struct value {
    int type; /* SQLITE_INTEGER, SQLITE_TEXT, SQLITE_BLOB or SQLITE_NULL; 0 ends a list */
    int64_t number;
    const void *bytes; /* NULL binds SQL's NULL */
    size_t len;
};

#define VALUES(...) ((const struct value[]){__VA_ARGS__, {0}})
struct value db_integer(int64_t number);
struct value db_text(const char *text);
struct value db_blob(const void *bytes, size_t len);

struct query {
    struct store *store;
    sqlite3_stmt *row;
    bool failed;
};

/* `sql` is static text: its statement is prepared once and found again by that address. `values`
 * may be NULL. A query that could not start has `failed` set and no rows, so one check is enough:
 * while (db_next(&query, err)) { ... } return !query.failed; */
MUST_USE struct query db_query(struct store *store, const char *sql, const struct value *values,
                               struct err *err);
MUST_USE bool db_next(struct query *query, struct err *err);
void query_drop(struct query *query);
/* Columns of the current row. NULL reads as empty. */
struct reader db_column(const struct query *query, int column);
const char *db_column_text(const struct query *query, int column);
int64_t db_column_integer(const struct query *query, int column);
/* A column with its type. A real number reads as its text. */
struct value db_column_value(const struct query *query, int column);

/* The first column of the first row; 0 if there is none. */
MUST_USE bool db_number(struct store *store, const char *sql, const struct value *values,
                        int64_t *out, struct err *err);
/* One statement, whose rows are of no interest. */
MUST_USE bool db_run(struct store *store, const char *sql, const struct value *values,
                     struct err *err);
/* One change, inside a transaction. */
MUST_USE bool db_write(struct store *store, const char *sql, const struct value *values,
                       struct err *err);
/* Any number of statements, not kept. */
MUST_USE bool db_script(struct store *store, const char *sql, struct err *err);
/* Makes a new connection safe, and sets one further SQLITE_DBCONFIG option. */
MUST_USE bool db_configure(struct store *store, int option, bool on, struct err *err);
/* Turns SQLite's last error into *err, and returns false. */
bool db_fail(struct store *store, struct err *err);

/* Public facts, by name. A missing one adds nothing to `out`. */
MUST_USE bool fact_get(struct store *store, const char *name, struct buf *out, struct err *err);
MUST_USE bool fact_put(struct store *store, const char *name, const char *value, struct err *err);
