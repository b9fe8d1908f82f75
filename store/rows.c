/* Binding the rows of the vault and of the leases to the head of the chain.
 *
 * A row's own tag shows that the broker wrote it, but not that it is the newest copy, nor that no
 * row is missing. So the head names a digest of all rows. That digest is of a sum of the rows'
 * hashes, which a change updates without reading the other rows. A sum of short hashes could be
 * matched by a choice among old rows, so each is stretched to 1,024 numbers of 16 bits, which are
 * added one by one: LtHash, from "Securing Update Propagation with Homomorphic Hashing" (Lewi and
 * others, 2019). It needs no key, so that `verify` can check it too.
 *
 * A writer also keeps each row's hash in a table in memory, which commits and rolls back with the
 * file. What it takes out of the sum is therefore what it put in, whatever the file holds by then.
 */
#include "store/rows.h"

#include "store/db.h"

#include <endian.h>

enum { ROW_COLUMNS_MAX = 9, ROW_HASH_SIZE = crypto_stream_chacha20_KEYBYTES };

/* What names a row, and what it holds. */
struct row {
    struct value kind, name;
    enum row_group group;
    uint8_t hash[ROW_HASH_SIZE];
};

static bool value_is(const struct value *value, const char *text)
{
    return value->type == SQLITE_TEXT && reader_is(reader_of(value->bytes, value->len), text);
}

/* The types count too: a query by kind does not find the same bytes as a blob. */
static void hash_columns(const struct value *columns, uint8_t out[ROW_HASH_SIZE])
{
    crypto_generichash_state state;

    (void)crypto_generichash_init(&state, NULL, 0, ROW_HASH_SIZE);
    for (const struct value *column = columns; column->type; column++) {
        const uint8_t type = (uint8_t)column->type;
        const uint64_t number =
            htobe64(column->type == SQLITE_INTEGER ? (uint64_t)column->number : column->len);

        (void)crypto_generichash_update(&state, &type, sizeof type);
        (void)crypto_generichash_update(&state, (const uint8_t *)&number, sizeof number);
        if (column->len)
            (void)crypto_generichash_update(&state, column->bytes, column->len);
    }
    (void)crypto_generichash_final(&state, out, ROW_HASH_SIZE);
}

static struct row row_named(enum row_table table, const struct value *columns)
{
    if (table == TABLE_LEASES)
        return (struct row){db_text(LEASE_KIND), columns[0], ROWS_OF_TASKS};
    bool of_task = value_is(&columns[0], "task") || value_is(&columns[0], "counters");
    return (struct row){columns[0], columns[1], of_task ? ROWS_OF_TASKS : ROWS_LASTING};
}

static struct row row_of(enum row_table table, const struct value *columns)
{
    struct row row = row_named(table, columns);

    hash_columns(columns, row.hash);
    return row;
}

static struct row row_at(enum row_table table, const struct query *query)
{
    struct value columns[ROW_COLUMNS_MAX + 1] = {0};

    for (int i = 0; i < (table == TABLE_LEASES ? ROW_COLUMNS_MAX : 3); i++)
        columns[i] = db_column_value(query, i);
    return row_of(table, columns);
}

/* `sign` is 1 or -1. */
static void sum_add(struct row_sum *sum, const uint8_t hash[ROW_HASH_SIZE], int sign)
{
    static const uint8_t nonce[crypto_stream_chacha20_NONCEBYTES] = {0};
    uint16_t lanes[ROW_SUM_LANES];

    (void)crypto_stream_chacha20((uint8_t *)lanes, sizeof lanes, nonce, hash);
    for (size_t i = 0; i < ROW_SUM_LANES; i++)
        sum->lanes[i] = htole16((uint16_t)(le16toh(sum->lanes[i]) + sign * le16toh(lanes[i])));
    sum->has_digest = false;
}

const char *rows_digest(struct row_sum *sum)
{
    uint8_t hash[DIGEST_SIZE];

    if (!sum->has_digest) {
        (void)crypto_generichash(hash, sizeof hash, (const uint8_t *)sum->lanes, sizeof sum->lanes,
                                 NULL, 0);
        (void)sodium_bin2hex(sum->digest, sizeof sum->digest, hash, sizeof hash);
        sum->has_digest = true;
    }
    return sum->digest;
}

/* Does nothing if a row of that name is known. */
static bool remember(struct store *store, const struct row *row, struct err *err)
{
    return db_write(store, "INSERT OR IGNORE INTO temp.bound VALUES (?, ?, ?)",
                    VALUES(row->kind, row->name, db_blob(row->hash, sizeof row->hash)), err);
}

static bool forget(struct store *store, const struct row *row, struct err *err)
{
    const struct value *key = VALUES(row->kind, row->name);
    AUTO(query) known =
        db_query(store, "SELECT hash FROM temp.bound WHERE kind = ? AND name = ?", key, err);

    if (!db_next(&known, err) || db_column(&known, 0).left != ROW_HASH_SIZE) {
        store->write_failed |= known.failed; /* the row itself has changed already */
        return !known.failed;
    }
    sum_add(&store->state.rows[row->group], db_column(&known, 0).at, -1);
    store->rows_changed = true;
    return db_write(store, "DELETE FROM temp.bound WHERE kind = ? AND name = ?", key, err);
}

bool rows_put(struct store *store, enum row_table table, const struct value *columns,
              struct err *err)
{
    if (!store->binds_rows)
        return true;
    const struct row row = row_of(table, columns);
    if (!remember(store, &row, err))
        return false;
    const bool replaces = sqlite3_changes(store->db) == 0;
    if (replaces && (!forget(store, &row, err) || !remember(store, &row, err)))
        return false;
    sum_add(&store->state.rows[row.group], row.hash, 1);
    store->rows_changed = true;
    return true;
}

bool rows_delete(struct store *store, enum row_table table, const struct value *key,
                 struct err *err)
{
    const struct row row = row_named(table, key);

    return !store->binds_rows || forget(store, &row, err);
}

bool rows_forget_tasks(struct store *store, struct err *err)
{
    store->state.rows[ROWS_OF_TASKS] = (struct row_sum){0};
    store->rows_changed = true;
    return db_write(store, "DELETE FROM vault WHERE kind IN ('task', 'counters')", NULL, err) &&
           db_write(store, "DELETE FROM leases", NULL, err) &&
           (!store->binds_rows ||
            db_write(store,
                     "DELETE FROM temp.bound WHERE kind IN ('task', 'counters', '" LEASE_KIND "')",
                     NULL, err));
}

/* ERR_DAMAGED unless `sql` counts this many of the rows that the writer knows. */
static bool require(struct store *store, const char *sql, const struct value *values, size_t count,
                    struct err *err)
{
    int64_t known = 0;

    if (!store->binds_rows)
        return true;
    return db_number(store, sql, values, &known, err) &&
           (known == (int64_t)count ||
            err_set(err, ERR_DAMAGED, DAMAGED_HINT,
                    "a row of %s was put back or deleted while the broker had it open",
                    store->path));
}

bool rows_require(const struct query *query, enum row_table table, struct err *err)
{
    const struct row row = row_at(table, query);

    return require(query->store,
                   "SELECT count(*) FROM temp.bound WHERE kind = ? AND name = ? AND hash = ?",
                   VALUES(row.kind, row.name, db_blob(row.hash, sizeof row.hash)), 1, err);
}

bool rows_require_count(struct store *store, const char *kind, size_t count, struct err *err)
{
    return require(store, "SELECT count(*) FROM temp.bound WHERE kind = ?", VALUES(db_text(kind)),
                   count, err);
}

static bool add_table(struct store *store, enum row_table table, struct err *err)
{
    AUTO(query) rows =
        db_query(store, table == TABLE_LEASES ? SELECT_LEASES : SELECT_VAULT, NULL, err);

    while (db_next(&rows, err)) {
        const struct row row = row_at(table, &rows);

        sum_add(&store->state.rows[row.group], row.hash, 1);
        if (store->binds_rows && !remember(store, &row, err))
            return false;
    }
    return !rows.failed;
}

bool rows_add_up(struct store *store, struct err *err)
{
    memset(store->state.rows, 0, sizeof store->state.rows);
    return add_table(store, TABLE_VAULT, err) && add_table(store, TABLE_LEASES, err);
}

bool rows_bind(struct store *store, struct err *err)
{
    store->binds_rows = true;
    return db_script(store,
                     "CREATE TEMP TABLE bound (kind, name, hash, PRIMARY KEY (kind, name))"
                     " WITHOUT ROWID",
                     err) &&
           rows_add_up(store, err);
}
