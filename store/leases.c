/* Lease rows. They hold no secret, so they carry a MAC instead of being encrypted. */
#include "store/leases.h"

#include "store/db.h"

#include <endian.h>

static void row_mac(const struct keys *keys, const struct lease_row *row, uint8_t out[MAC_SIZE])
{
    /* Fixed widths and no padding, so that two rows never have the same bytes. */
    struct {
        uint64_t numbers[5];
        char task[ID_SIZE], grant[ID_SIZE];
        uint8_t token_hash[TOKEN_HASH_SIZE];
    } message = {.numbers = {htobe64((uint64_t)row->number), htobe64((uint64_t)row->issued_at),
                             htobe64((uint64_t)row->expires_at), htobe64((uint64_t)row->deadline),
                             htobe64(row->flags)}};

    memcpy(message.task, row->task, strnlen(row->task, ID_SIZE));
    memcpy(message.grant, row->grant, strnlen(row->grant, ID_SIZE));
    memcpy(message.token_hash, row->token_hash, TOKEN_HASH_SIZE);
    keys_mac(keys, "lease", reader_of(&message, sizeof message), out);
}

/* `sql` is given all columns. */
static bool write_row(struct store *store, const char *sql, const struct lease_row *row,
                      struct err *err)
{
    uint8_t mac[MAC_SIZE];

    row_mac(store->keys, row, mac);
    const struct value *columns =
        VALUES(db_integer(row->number), db_text(row->task), db_text(row->grant),
               db_blob(row->token_hash, TOKEN_HASH_SIZE), db_integer(row->issued_at),
               db_integer(row->expires_at), db_integer(row->deadline), db_integer(row->flags),
               db_blob(mac, sizeof mac));
    return db_write(store, sql, columns, err) && rows_put(store, TABLE_LEASES, columns, err);
}

bool lease_row_put(struct store *store, const struct lease_row *row, struct err *err)
{
    return write_row(store, "INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row,
                     err);
}

bool lease_row_delete(struct store *store, int64_t number, struct err *err)
{
    const struct value *key = VALUES(db_integer(number));

    return db_write(store, "DELETE FROM leases WHERE number = ?", key, err) &&
           rows_delete(store, TABLE_LEASES, key, err);
}

static bool copy_column(const struct query *query, int column, void *out, size_t max)
{
    struct reader value = db_column(query, column);

    if (value.left > max)
        return false;
    memcpy(out, value.at, value.left);
    return true;
}

static bool read_row(const struct query *query, const struct keys *keys, struct lease_row *row,
                     struct err *err)
{
    uint8_t expected[MAC_SIZE], found[MAC_SIZE] = {0};

    *row = (struct lease_row){.number = db_column_integer(query, 0),
                              .issued_at = db_column_integer(query, 4),
                              .expires_at = db_column_integer(query, 5),
                              .deadline = db_column_integer(query, 6),
                              .flags = (uint32_t)db_column_integer(query, 7)};
    bool fits = copy_column(query, 1, row->task, ID_SIZE - 1) &&
                copy_column(query, 2, row->grant, ID_SIZE - 1) &&
                copy_column(query, 3, row->token_hash, TOKEN_HASH_SIZE) &&
                copy_column(query, 8, found, sizeof found);
    row_mac(keys, row, expected);
    if (!fits || sodium_memcmp(expected, found, MAC_SIZE) != 0)
        return err_set(err, ERR_DAMAGED, DAMAGED_HINT, "the row of lease l-%lld in %s was edited",
                       (long long)row->number, query->store->path);
    return rows_require(query, TABLE_LEASES, err);
}

static bool each_row(struct store *store, const struct keys *keys, lease_row_visit *visit,
                     void *context, struct err *err)
{
    AUTO(query) rows = db_query(store, SELECT_LEASES, NULL, err);
    struct lease_row row;
    size_t count = 0;

    for (; db_next(&rows, err); count++)
        if (!read_row(&rows, keys, &row, err) || (visit && !visit(context, &row, err)))
            return false;
    return !rows.failed && rows_require_count(store, LEASE_KIND, count, err);
}

bool lease_row_each(struct store *store, lease_row_visit *visit, void *context, struct err *err)
{
    return each_row(store, store->keys, visit, context, err);
}

/* SQLite lets a scan change the row that it stands on. */
static bool reseal_row(void *context, const struct lease_row *row, struct err *err)
{
    return write_row(context, "UPDATE leases SET mac = ?9 WHERE number = ?1", row, err);
}

bool leases_reseal(struct store *store, const struct keys *old, struct err *err)
{
    return each_row(store, old, reseal_row, store, err);
}
