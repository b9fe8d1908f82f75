/* The tables, and the steps from each format to the next. */
#include "store/schema.h"

#include "base/text.h"
#include "store/db.h"

enum { APPLICATION_ID = 0x63686974 }; /* "chit" */

/* Entry N turns format N into format N + 1, and a new store runs them all. A step that was released
 * never changes. */
static const char *const migrations[] = {
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;"

    "CREATE TABLE slots (id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, name TEXT,"
    " created_at INTEGER NOT NULL, salt BLOB NOT NULL, passes INTEGER NOT NULL,"
    " memory INTEGER NOT NULL, wrapped BLOB NOT NULL);"

    "CREATE TABLE vault (kind TEXT NOT NULL, name TEXT NOT NULL, sealed BLOB NOT NULL,"
    " PRIMARY KEY (kind, name));"

    "CREATE TABLE leases (number INTEGER PRIMARY KEY, task TEXT NOT NULL, grant_id TEXT NOT NULL,"
    " token_hash BLOB NOT NULL, issued_at INTEGER NOT NULL, expires_at INTEGER NOT NULL,"
    " deadline INTEGER NOT NULL, flags INTEGER NOT NULL, mac BLOB NOT NULL);"

    /* Task ids and lease numbers ascend in time, so new index entries share few pages. */
    "CREATE TABLE audit (seq INTEGER PRIMARY KEY, record TEXT NOT NULL, task TEXT, lease INTEGER);"
    "CREATE INDEX audit_task ON audit (task) WHERE task IS NOT NULL;"
    "CREATE INDEX audit_lease ON audit (lease) WHERE lease IS NOT NULL;",

    /* With this format the fact `head` is signed, and names the rows; see head.c. */
    "CREATE TABLE archives (seq INTEGER PRIMARY KEY, record TEXT NOT NULL);",
};

_Static_assert(COUNT(migrations) == STORE_FORMAT, "each format needs one migration");

bool schema_format(struct store *store, int64_t *out, struct err *err)
{
    return db_number(store, "PRAGMA user_version", NULL, out, err);
}

bool store_is_older(struct store *store)
{
    int64_t format = 0;

    return schema_format(store, &format, IGNORE_ERR) && format < STORE_FORMAT;
}

bool schema_check(struct store *store, struct err *err)
{
    int64_t application = 0, format = 0;

    if (!db_number(store, "PRAGMA application_id", NULL, &application, err) ||
        !schema_format(store, &format, err))
        return false;
    if (application != APPLICATION_ID || format < 1)
        return err_set(err, ERR_DAMAGED, "check the path; a store is made by `chit init`",
                       "%s is not a chit store", store->path);
    if (format > STORE_FORMAT)
        return err_set(err, ERR_UNSUPPORTED, "upgrade chit; the file was left as it is",
                       "%s has format %lld, but chit " CHIT_VERSION " reads only up to format %d",
                       store->path, (long long)format, STORE_FORMAT);
    return true;
}

bool schema_migrate(struct store *store, struct err *err)
{
    int64_t format = 0;

    if (!schema_format(store, &format, err))
        return false;
    if (format == STORE_FORMAT)
        return true;
    for (; format < STORE_FORMAT; format++)
        if (!db_script(store, migrations[format], err))
            return err_prefix(err, "cannot migrate to format %lld", (long long)format + 1);
    AUTO_FREE char *stamp = text_format("PRAGMA application_id = %d; PRAGMA user_version = %d",
                                        APPLICATION_ID, STORE_FORMAT);
    return db_script(store, stamp, err);
}
