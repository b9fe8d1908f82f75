#include "store/damage.h"

#include "store/db.h"

/* Far more rows than a page holds, so that no sound page between two bad ones is skipped. */
enum { SINGLE_STEPS = 4096 };

bool store_check(const char *path, struct err *err)
{
    AUTO(store) *store = NULL;
    struct reader line;

    if (!store_open_reader(path, &store, err))
        return false;
    AUTO(query) verdict = db_query(store, "PRAGMA integrity_check(1)", NULL, err);
    if (!db_next(&verdict, err))
        return false;
    struct reader first = db_column(&verdict, 0);
    if (reader_is(first, "ok"))
        return true;
    /* A heading may come first, which names the database as SQL does. */
    if (reader_peek(&first) == '*' && !reader_until(&first, "\n", &line))
        first = reader_of_text("");
    return err_set(err, ERR_DAMAGED, DAMAGED_HINT, "%s is damaged: %.*s", path, (int)first.left,
                   first.at);
}

bool store_open_unchecked(const char *path, int flags, struct store **out, struct err *err)
{
    AUTO(store) *store = NEW(store);

    *store = (struct store){.lock = -1, .newest = -1, .path = xstrdup(path)};
    if (sqlite3_open_v2(path, &store->db, flags, NULL) != SQLITE_OK)
        return db_fail(store, err);
    /* WRITABLE_SCHEMA lets a truncated file be read. */
    if (!db_configure(store, SQLITE_DBCONFIG_WRITABLE_SCHEMA, flags == SQLITE_OPEN_READONLY, err) ||
        !db_script(store, "PRAGMA cell_size_check = ON; PRAGMA temp_store = MEMORY", err))
        return false;
    *out = MOVE(store);
    return true;
}

bool store_can_salvage(const char *path)
{
    AUTO(store) *store = NULL;
    int64_t slots = 0;
    struct err err;

    return store_open_unchecked(path, SQLITE_OPEN_READONLY, &store, &err) &&
           db_number(store, "SELECT count(wrapped) FROM slots", NULL, &slots, &err) && slots > 0;
}

/* Whether a search from this rowid ends well: at a row, or past the last. */
static bool can_seek(struct store *store, const char *sql, int64_t rowid)
{
    return db_run(store, sql, VALUES(db_integer(rowid)), IGNORE_ERR);
}

/* The first rowid after `bad` from which reading works again, or 0. A damaged page can stand for
 * any number of rowids, so after a while the steps double, and then the last one is halved. */
static int64_t past_damage(struct store *store, const char *sql, int64_t bad)
{
    int64_t step = 1;

    for (int tries = 1;; tries++) {
        if (step > (INT64_MAX - bad) / 2)
            return 0;
        if (can_seek(store, sql, bad + step))
            break;
        bad += step;
        step *= tries < SINGLE_STEPS ? 1 : 2;
    }
    for (step /= 2; step; step /= 2)
        if (!can_seek(store, sql, bad + step))
            bad += step;
    return bad + 1;
}

bool rows_around_damage(struct store *store, const char *sql, row_visit *visit, void *context,
                        bool *whole, struct err *err)
{
    for (int64_t from = 1; from; from = past_damage(store, sql, from)) {
        AUTO(query) rows = db_query(store, sql, VALUES(db_integer(from)), err);

        if (rows.failed)
            return false;
        while (db_next(&rows, err)) {
            int64_t rowid = db_column_integer(&rows, 0);

            if (!visit(context, &rows, err))
                return false;
            /* A rowid out of order is damage too, and must not lead back. */
            from = rowid > from ? rowid : from;
        }
        if (!rows.failed)
            return true;
        int cause = sqlite3_errcode(store->db) & 0xff;
        if (cause != SQLITE_CORRUPT && cause != SQLITE_IOERR && cause != SQLITE_TOOBIG)
            return false;
        *whole = false;
    }
    return true;
}
