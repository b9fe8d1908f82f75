#include "store/db.h"

/* At opening, another connection may be recovering the WAL. */
enum { OPEN_WAIT_MS = 10000 };

bool db_fail(struct store *store, struct err *err)
{
    const char *cause = sqlite3_errmsg(store->db);
    int code = sqlite3_errcode(store->db) & 0xff, number = sqlite3_system_errno(store->db);
    enum err_code ours = store->keys ? ERR_CANNOT_RECORD : ERR_UNAVAILABLE;
    char text[128];

    switch (code) {
    case SQLITE_NOMEM:
        out_of_memory();
    case SQLITE_NOTADB:
    case SQLITE_CORRUPT:
    case SQLITE_CONSTRAINT:
    case SQLITE_ERROR: /* our SQL is fixed, so a table or a column is missing */
        return err_set(err, ERR_DAMAGED, DAMAGED_HINT, "%s is damaged: %s", store->path, cause);
    case SQLITE_FULL:
        return err_set(err, ours,
                       "free some disk space, or move old records to another disk with `chit audit "
                       "archive FILE`",
                       "cannot write the store: the disk is full");
    case SQLITE_BUSY:
        return err_set(err, ours, "close the other program that has it open, then try again",
                       "the store is locked by another program");
    default:
        return err_set(err, ours, "check the disk, its free space and the file's permissions",
                       "cannot use the store: %s%s%s", cause, number ? ": " : "",
                       number ? strerror_r(number, text, sizeof text) : "");
    }
}

/* Whoever edits the file must not get to run code in it: a trigger could swallow records. */
bool db_configure(struct store *store, int option, bool on, struct err *err)
{
    const int options[][2] = {{option, on},
                              {SQLITE_DBCONFIG_ENABLE_TRIGGER, 0},
                              {SQLITE_DBCONFIG_ENABLE_VIEW, 0},
                              {SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0}};

    for (size_t i = 0; i < COUNT(options); i++)
        if (sqlite3_db_config(store->db, options[i][0], options[i][1], NULL) != SQLITE_OK)
            return db_fail(store, err);
    (void)sqlite3_busy_timeout(store->db, OPEN_WAIT_MS);
    return true;
}

struct value db_integer(int64_t number)
{
    return (struct value){.type = SQLITE_INTEGER, .number = number};
}

struct value db_text(const char *text)
{
    return (struct value){.type = SQLITE_TEXT, .bytes = text, .len = text ? strlen(text) : 0};
}

struct value db_blob(const void *bytes, size_t len)
{
    return (struct value){.type = SQLITE_BLOB, .bytes = bytes, .len = len};
}

static int bind_value(sqlite3_stmt *statement, int at, const struct value *value)
{
    switch (value->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, at, value->number);
    case SQLITE_TEXT:
        return sqlite3_bind_text64(statement, at, value->bytes, value->len, SQLITE_STATIC,
                                   SQLITE_UTF8);
    case SQLITE_BLOB:
        return sqlite3_bind_blob64(statement, at, value->bytes, value->len, SQLITE_STATIC);
    default:
        return sqlite3_bind_null(statement, at);
    }
}

static sqlite3_stmt *prepare(struct store *store, const char *sql, struct err *err)
{
    for (size_t i = 0; i < COUNT(store->prepared); i++) {
        if (store->prepared[i].sql == sql)
            return store->prepared[i].statement;
        if (store->prepared[i].sql)
            continue;
        if (sqlite3_prepare_v3(store->db, sql, -1, SQLITE_PREPARE_PERSISTENT,
                               &store->prepared[i].statement, NULL) != SQLITE_OK) {
            db_fail(store, err);
            return NULL;
        }
        store->prepared[i].sql = sql;
        return store->prepared[i].statement;
    }
    err_set(err, ERR_INTERNAL, "report this as a bug", "more than %d statements", STATEMENTS_MAX);
    return NULL;
}

struct query db_query(struct store *store, const char *sql, const struct value *values,
                      struct err *err)
{
    sqlite3_stmt *statement = prepare(store, sql, err);
    bool ok = statement != NULL;

    for (int i = 0; ok && values && values[i].type; i++)
        ok = bind_value(statement, i + 1, &values[i]) == SQLITE_OK || db_fail(store, err);
    return (struct query){.store = store, .row = statement, .failed = !ok};
}

bool db_next(struct query *query, struct err *err)
{
    if (query->failed)
        return false;
    int result = sqlite3_step(query->row);
    query->failed = result != SQLITE_ROW && result != SQLITE_DONE;
    return query->failed ? db_fail(query->store, err) : result == SQLITE_ROW;
}

void query_drop(struct query *query)
{
    (void)sqlite3_reset(MOVE(query->row));
}

struct reader db_column(const struct query *query, int column)
{
    const void *bytes = sqlite3_column_blob(query->row, column);

    return bytes ? reader_of(bytes, (size_t)sqlite3_column_bytes(query->row, column))
                 : reader_of_text("");
}

const char *db_column_text(const struct query *query, int column)
{
    const char *text = (const char *)sqlite3_column_text(query->row, column);

    return text ? text : "";
}

int64_t db_column_integer(const struct query *query, int column)
{
    return sqlite3_column_int64(query->row, column);
}

struct value db_column_value(const struct query *query, int column)
{
    int type = sqlite3_column_type(query->row, column);

    if (type == SQLITE_INTEGER)
        return db_integer(db_column_integer(query, column));
    struct reader bytes = db_column(query, column);
    return (struct value){.type = type, .bytes = bytes.at, .len = bytes.left};
}

bool db_number(struct store *store, const char *sql, const struct value *values, int64_t *out,
               struct err *err)
{
    AUTO(query) query = db_query(store, sql, values, err);

    *out = db_next(&query, err) ? db_column_integer(&query, 0) : 0;
    return !query.failed;
}

bool db_run(struct store *store, const char *sql, const struct value *values, struct err *err)
{
    int64_t unused = 0;

    return db_number(store, sql, values, &unused, err);
}

bool db_write(struct store *store, const char *sql, const struct value *values, struct err *err)
{
    /* SQLite ends a transaction by itself after some errors, and would then commit each write. */
    if (store->write_failed || sqlite3_get_autocommit(store->db))
        return err_set(err, ERR_CANNOT_RECORD, "try again",
                       "cannot write the store: the transaction has failed");
    store->write_failed = !db_run(store, sql, values, err);
    return !store->write_failed;
}

bool db_script(struct store *store, const char *sql, struct err *err)
{
    return sqlite3_exec(store->db, sql, NULL, NULL, NULL) == SQLITE_OK || db_fail(store, err);
}

bool fact_get(struct store *store, const char *name, struct buf *out, struct err *err)
{
    AUTO(query) query =
        db_query(store, "SELECT value FROM facts WHERE name = ?", VALUES(db_text(name)), err);

    if (db_next(&query, err))
        buf_add_text(out, db_column_text(&query, 0));
    return !query.failed;
}

bool fact_put(struct store *store, const char *name, const char *value, struct err *err)
{
    return db_write(store, "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2",
                    VALUES(db_text(name), db_text(value)), err);
}
