/* What the files of the store share. Nothing outside store/ includes this. */
#pragma once

#include "base/json.h"
#include "store/store.h"

#include <sodium.h>
#include <sqlite3.h>

enum { KEY_SIZE = 32, MAC_SIZE = 32, KEY_ID_SIZE = 17, STORED_ID_SIZE = 40, STATEMENTS_MAX = 96 };
enum { DIGEST_SIZE = 32, ROW_SUM_LANES = 1024 };

struct keys {
    uint8_t data[KEY_SIZE];
    uint8_t vault[KEY_SIZE], mac[KEY_SIZE]; /* derived from `data` */
    uint8_t signing[crypto_sign_SECRETKEYBYTES];
};

/* A restore or a salvage drops the second group, and can still vouch for the first. */
enum row_group { ROWS_LASTING, ROWS_OF_TASKS, ROW_GROUPS };

/* The sum of a group's rows; see rows.c. A zeroed one is that of no rows. */
struct row_sum {
    uint16_t lanes[ROW_SUM_LANES]; /* little-endian */
    bool has_digest;
    char digest[2 * DIGEST_SIZE + 1];
};

/* What a handle remembers of the file, and so must forget when a transaction is rolled back. */
struct state {
    char broker[STORED_ID_SIZE];
    uint8_t public_key[crypto_sign_PUBLICKEYBYTES];
    int64_t seq; /* the head of the chain */
    uint8_t hash[crypto_hash_sha256_BYTES];
    bool is_signed;
    int64_t slot_id; /* the slot that opened the store, or the one that replaced it */
    struct row_sum rows[ROW_GROUPS];
};

struct reserve {
    bool is_released;
    int64_t released;  /* the bytes to take back */
    int64_t top_up_at; /* clock_boot */
};

struct store {
    sqlite3 *db;
    char *path;
    int lock;   /* -1 for a reader */
    int newest; /* the file of newest.c, or -1 */
    struct {
        const char *sql;
        sqlite3_stmt *statement;
    } prepared[STATEMENTS_MAX];

    struct state state, durable_state;
    struct keys *keys, *durable_keys; /* one block of locked memory; NULL for a reader */

    struct reserve reserve;

    bool binds_rows;   /* since rows_bind */
    bool rows_changed; /* in this transaction */
    bool write_failed; /* in this transaction, which therefore cannot commit */
    bool must_scrub;   /* this transaction replaces a secret or a key */
};

#define RESERVE_ENDING ".reserve"
#define NEWEST_ENDING ".newest"
/* Lets the file be shortened a few pages at a time. It must come before the first table. */
#define SHRINKABLE "PRAGMA auto_vacuum = INCREMENTAL;"
#define DAMAGED_HINT "`chit doctor` says how to save the rest; or use `chit restore FILE --force`"

/* db.c: statements. Values are bound in order, and borrowed until the query is dropped. */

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
 * may be NULL. Use as: while (db_next(&query, err)) { ... } return !query.failed; */
MUST_USE bool db_query(struct store *store, const char *sql, const struct value *values,
                       struct query *out, struct err *err);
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
/* One change, inside a transaction. */
MUST_USE bool db_write(struct store *store, const char *sql, const struct value *values,
                       struct err *err);
/* Any number of statements, not kept. */
MUST_USE bool db_script(struct store *store, const char *sql, struct err *err);
/* Turns SQLite's last error into *err, and returns false. */
bool db_fail(struct store *store, struct err *err);

/* Public facts, by name. A missing one adds nothing to `out`. */
MUST_USE bool fact_get(struct store *store, const char *name, struct buf *out, struct err *err);
MUST_USE bool fact_put(struct store *store, const char *name, const char *value, struct err *err);

/* schema.c */

/* Refuses a file that is not a store, or whose format is newer than this program's. */
MUST_USE bool schema_check(struct store *store, struct err *err);
MUST_USE bool schema_format(struct store *store, int64_t *out, struct err *err);
/* Brings an empty or older store to the current format, in the open transaction. */
MUST_USE bool schema_migrate(struct store *store, struct err *err);

/* store.c */

/* Takes the writer's lock of the store at `path`, which need not exist. */
MUST_USE bool store_lock(const char *path, int *out, struct err *err);
/* Opens for writing a copy that nobody else knows of, so without the lock. Errors name `original`.
 */
MUST_USE bool store_open_copy(const char *path, const char *original, const struct unseal *unseal,
                              struct store **out, struct err *err);
/* Moves all that is committed into the main file, and leaves the WAL empty. */
MUST_USE bool store_truncate_wal(struct store *store, struct err *err);

/* reserve.c */

void reserve_create(const char *path);
/* Now and then, grows a reserve that is short, if the disk has room again. */
void reserve_top_up(struct store *store);

/* draft.c: a file that is built under another name, and appears whole or not at all. */

struct draft {
    char *path;
};

MUST_USE bool draft_start(const char *target, struct draft *out, struct err *err);
/* Syncs it and gives it its name. Without `replace`, a file of that name is ERR_CONFLICT. */
MUST_USE bool draft_publish(struct draft *draft, const char *target, bool replace, struct err *err);
/* For root only: gives a file of the store to the owner of its directory, as SQLite does with the
 * WAL, so that `sudo chit restore` does not lock a service out. */
void give_to_directory_owner(const char *path);
/* Removes what is left of it. */
void draft_drop(struct draft *draft);
/* Renames a database, if there is one, with the files beside it that belong to it. */
MUST_USE bool database_rename(const char *from, const char *to, struct err *err);

/* keys.c */

MUST_USE bool keys_allocate(struct store *store, struct err *err);
void keys_derive(struct keys *keys);
/* A MAC under the data key. `purpose` keeps the uses apart. */
void keys_mac(const struct keys *keys, const char *purpose, struct reader message,
              uint8_t out[MAC_SIZE]);
/* Set a new broker id or signing key in memory; identity_save then writes both. */
void identity_new_broker(struct store *store);
void identity_new_signing_key(struct store *store);
MUST_USE bool identity_save(struct store *store, struct err *err);
/* Reads the public facts, and with keys also the signing key, which they must agree with. */
MUST_USE bool identity_load(struct store *store, struct err *err);
/* Ed25519 under the signing key, in base64; NULL if out of memory. */
json_t *keys_sign(const struct keys *keys, const struct buf *message);
/* Keys as base64. The text must hold exactly `len` bytes. */
json_t *key_to_json(const uint8_t *key, size_t len);
MUST_USE bool key_from_text(const char *text, uint8_t *key, size_t len);

/* slots.c */

/* Sets the data key from the first slot that opens. */
MUST_USE bool slots_unseal(struct store *store, const struct unseal *unseal, struct err *err);
/* Wraps the current data key anew for every slot. */
MUST_USE bool slots_rewrap(struct store *store, struct err *err);

/* vault.c: rows by the name of their kind, for the kinds that only the store uses too. */

MUST_USE bool sealed_put(struct store *store, const char *kind, const char *name,
                         const json_t *value, struct err *err);
/* A missing row is ERR_DAMAGED. */
MUST_USE bool sealed_get(struct store *store, const char *kind, const char *name, json_t **out,
                         struct err *err);
MUST_USE bool sealed_delete(struct store *store, const char *kind, const char *name,
                            struct err *err);
/* Encrypts every row, which is under `old`, under the current keys. */
MUST_USE bool vault_reseal(struct store *store, const struct keys *old, struct err *err);
/* Writes the vault and the slots into fresh pages. */
MUST_USE bool vault_rewrite(struct store *store, struct err *err);
/* Decrypts every row. */
MUST_USE bool vault_check(struct store *store, struct err *err);

/* leases.c */

/* Authenticates every row, which is under `old`, under the current keys. */
MUST_USE bool leases_reseal(struct store *store, const struct keys *old, struct err *err);
MUST_USE bool leases_check(struct store *store, struct err *err);

/* chain.c */

/* Finds the newest record. */
MUST_USE bool chain_load_head(struct store *store, struct err *err);

/* rows.c: the sums of the vault's and the leases' rows. */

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
/* The same for a writer, in a transaction. The next four do nothing before this. */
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

/* head.c. `fact` is the value of the fact `head`. */

MUST_USE bool head_save(struct store *store, struct err *err);
/* Whether a holder of the data key wrote it, in this format, after the handle's newest record. */
MUST_USE bool head_check_chain(const struct store *store, const struct buf *fact, int64_t format,
                               struct err *err);
/* Whether it names the handle's sum of one group, or of both. */
bool head_names_rows(struct store *store, const struct buf *fact, enum row_group group);
MUST_USE bool head_check_rows(struct store *store, const struct buf *fact, struct err *err);
/* {"rows", "signature", "public_key"}; NULL if it has no signature. */
json_t *head_to_json(struct reader fact, const char *public_key);

/* newest.c */

/* After a commit. It cannot fail its caller. */
void newest_note(struct store *store);
/* Before a new store takes the place of one that has gone. */
void newest_forget(const char *path);
