/* The store: one SQLite file that holds the key slots, the vault, leases and the audit chain.
 * A handle belongs to one thread at a time. */
#pragma once

#include "base/buf.h"
#include "base/reader.h"

#define STORE_FILE "chit.db"

/* The newest format that this program reads, and the one that it writes. */
enum { STORE_FORMAT = 2 };

struct store;

enum slot_kind { SLOT_PASSPHRASE, SLOT_KEY_FILE };

/* What opens a key slot: a passphrase without its line end, or a key file's contents. */
struct unseal {
    enum slot_kind kind;
    struct reader bytes;
};

/* Makes a store with one slot, a signing key, a broker id, a `broker.init` record and a checkpoint.
 * It never overwrites, and leaves nothing behind if it fails. */
MUST_USE bool store_create(const char *path, const struct unseal *unseal, struct err *err);

/* Opens for writing, and migrates. It takes a lock first, so a second writer gets ERR_CONFLICT.
 * ERR_NOT_FOUND: no store; ERR_WRONG_KEY: no slot opens; ERR_UNSUPPORTED: a newer format;
 * ERR_DAMAGED: its newest record or its rows are not those of the last commit. */
MUST_USE bool store_open(const char *path, const struct unseal *unseal, struct store **out,
                         struct err *err);
/* Opens the audit table and the public facts for reading, with no key. Safe beside a writer. */
MUST_USE bool store_open_reader(const char *path, struct store **out, struct err *err);
void store_drop(struct store **slot);

/* Whether store_open would migrate it. */
bool store_is_older(struct store *store);
const char *store_broker_id(const struct store *store);
/* {"broker", "key_id", "public_key"} of the current signing key. */
json_t *store_public_key(const struct store *store);
/* The same with "format", for the records that a log can begin with. By that, a verifier knows that
 * the store must have a signed head, whatever format its file claims. */
json_t *store_identity(const struct store *store);
/* [{"id", "kind", "name", "created_at"}]; needs no key. A writer adds "in_use": whether that slot
 * opened it. */
MUST_USE bool store_slots(struct store *store, json_t **out, struct err *err);

/* Every write stands between begin and commit. After any failure, a failed commit included, call
 * store_rollback; the handle then works again as soon as the disk does. A failure of the disk is
 * ERR_CANNOT_RECORD. */
MUST_USE bool store_begin(struct store *store, struct err *err);
MUST_USE bool store_commit(struct store *store, struct err *err);
void store_rollback(struct store *store);

/* The vault: JSON values, each encrypted and bound to its kind and name. An edited or swapped row
 * is ERR_DAMAGED, and the message names it. A restore drops tasks, counters and leases. */
enum vault_kind {
    VAULT_SECRET,
    VAULT_TEMPLATE,
    VAULT_TASK,
    VAULT_COUNTERS,
    VAULT_CREDENTIAL,
    VAULT_BROKER
};

MUST_USE bool vault_put(struct store *store, enum vault_kind kind, const char *name,
                        const json_t *value, struct err *err);
/* A missing row is no error. */
MUST_USE bool vault_delete(struct store *store, enum vault_kind kind, const char *name,
                           struct err *err);
/* An object of all rows of a kind, by name, in the order of their names. */
MUST_USE bool vault_load(struct store *store, enum vault_kind kind, json_t **out, struct err *err);
/* After the commit that replaced or removed a secret: leaves no old ciphertext in the file or its
 * WAL. It does not wait long for readers; if they are in the way it fails, and can be repeated. */
MUST_USE bool vault_scrub(struct store *store, struct err *err);

enum { ID_SIZE = 24, TOKEN_HASH_SIZE = 32 };

/* A live lease. Rows are authenticated, and are deleted when the lease ends. */
struct lease_row {
    int64_t number; /* the seq of its `issue` record, so that keys ascend */
    char task[ID_SIZE], grant[ID_SIZE];
    uint8_t token_hash[TOKEN_HASH_SIZE];
    int64_t issued_at, expires_at; /* Unix ms */
    int64_t deadline;              /* clock_boot */
    uint32_t flags;
};

MUST_USE bool lease_row_put(struct store *store, const struct lease_row *row, struct err *err);
MUST_USE bool lease_row_delete(struct store *store, int64_t number, struct err *err);
typedef bool lease_row_visit(void *context, const struct lease_row *row, struct err *err);
/* In the order of their numbers. */
MUST_USE bool lease_row_each(struct store *store, lease_row_visit *visit, void *context,
                             struct err *err);

enum { AUDIT_RECORD_MAX = 32 << 20 };

struct audit_entry {
    struct reader members; /* as base/json_put.h writes them, from `event` on, without braces */
    const char *task;      /* this and `lease` go into indexes; NULL and 0 for none */
    int64_t lease;
};

/* Appends a record: v, seq, prev and time, then the entry's members. */
MUST_USE bool audit_append_entry(struct store *store, const struct audit_entry *entry,
                                 struct err *err);
/* The same from an object, for a record that is about no lease. */
MUST_USE bool audit_append(struct store *store, const json_t *fields, struct err *err);
/* The seq of the newest record, counting the open transaction. */
int64_t audit_last_seq(const struct store *store);
/* Whether records follow the newest checkpoint. */
bool audit_unsigned(const struct store *store);
/* Appends a signed checkpoint, unless the newest record is one. Adds its bytes to `record`,
 * which may be NULL. */
MUST_USE bool audit_checkpoint(struct store *store, struct buf *record, struct err *err);
