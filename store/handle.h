/* What an open store holds. For store/ only. */
#pragma once

#include "base/json.h"
#include "store/keys.h"
#include "store/rows.h"

#include <sodium.h>
#include <sqlite3.h>

enum { KEY_SIZE = 32, KEY_ID_SIZE = 17, STORED_ID_SIZE = 40, STATEMENTS_MAX = 96 };

struct keys {
    uint8_t data[KEY_SIZE];
    uint8_t vault[KEY_SIZE], mac[KEY_SIZE]; /* derived from `data` */
    uint8_t signing[crypto_sign_SECRETKEYBYTES];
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
