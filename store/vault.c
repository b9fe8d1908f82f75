/* The vault. A row holds a nonce, then its JSON under XChaCha20-Poly1305 with the row's kind and
 * name as associated data. */
#include "store/vault.h"

#include "store/db.h"

enum {
    NONCE_SIZE = crypto_aead_xchacha20poly1305_ietf_NPUBBYTES,
    TAG_SIZE = crypto_aead_xchacha20poly1305_ietf_ABYTES,
};

static const char *const kind_names[] = {
    [VAULT_SECRET] = "secret",     [VAULT_TEMPLATE] = "template",     [VAULT_TASK] = "task",
    [VAULT_COUNTERS] = "counters", [VAULT_CREDENTIAL] = "credential", [VAULT_BROKER] = "broker",
};

static void add_identity(struct buf *out, struct reader kind, struct reader name)
{
    buf_printf(out, "chit-vault-v1\n%zu\n", kind.left);
    buf_add(out, kind.at, kind.left);
    buf_add(out, name.at, name.left);
}

static bool open_row(const struct keys *keys, const struct query *row, struct buf *plain,
                     struct err *err)
{
    struct reader sealed = db_column(row, 2), nonce;
    uint8_t *room = (uint8_t *)buf_reserve(plain, sealed.left);
    AUTO(buf) identity = {0};
    unsigned long long len = 0;

    add_identity(&identity, db_column(row, 0), db_column(row, 1));
    if (!reader_take(&sealed, NONCE_SIZE, &nonce) ||
        crypto_aead_xchacha20poly1305_ietf_decrypt(room, &len, NULL, sealed.at, sealed.left,
                                                   (const uint8_t *)identity.data, identity.len,
                                                   nonce.at, keys->vault) != 0)
        return err_set(err, ERR_DAMAGED, DAMAGED_HINT,
                       "the vault row of %.20s \"%.80s\" in %s was edited or swapped",
                       db_column_text(row, 0), db_column_text(row, 1), row->store->path);
    buf_grew(plain, (size_t)len);
    return rows_require(row, TABLE_VAULT, err);
}

static bool read_row(const struct query *row, json_t **out, struct err *err)
{
    AUTO(buf) plain = {0};

    if (!open_row(row->store->keys, row, &plain, err))
        return false;
    *out = json_loadb(plain.data, plain.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    return *out || err_set(err, ERR_DAMAGED, DAMAGED_HINT, "a vault row in %s is not JSON",
                           row->store->path);
}

static bool write_row(struct store *store, const char *kind, const char *name,
                      const struct buf *plain, struct err *err)
{
    const size_t len = NONCE_SIZE + plain->len + TAG_SIZE;
    AUTO_WIPE uint8_t *sealed = xmalloc(len);
    AUTO(buf) identity = {0};

    add_identity(&identity, reader_of_text(kind), reader_of_text(name));
    randombytes_buf(sealed, NONCE_SIZE);
    (void)crypto_aead_xchacha20poly1305_ietf_encrypt(
        sealed + NONCE_SIZE, NULL, (const uint8_t *)plain->data, plain->len,
        (const uint8_t *)identity.data, identity.len, NULL, sealed, store->keys->vault);
    const struct value *columns = VALUES(db_text(kind), db_text(name), db_blob(sealed, len));
    return db_write(store,
                    "INSERT INTO vault VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET sealed = ?3",
                    columns, err) &&
           rows_put(store, TABLE_VAULT, columns, err);
}

bool sealed_put(struct store *store, const char *kind, const char *name, const json_t *value,
                struct err *err)
{
    AUTO(buf) plain = {0};

    if (!buf_add_json(&plain, value))
        return err_set(err, ERR_INTERNAL, "report this as a bug", "a vault row is not JSON");
    return write_row(store, kind, name, &plain, err);
}

bool sealed_get(struct store *store, const char *kind, const char *name, json_t **out,
                struct err *err)
{
    AUTO(query) row = db_query(store, SELECT_VAULT "WHERE kind = ? AND name = ?",
                               VALUES(db_text(kind), db_text(name)), err);

    if (db_next(&row, err))
        return read_row(&row, out, err);
    return !row.failed &&
           err_set(err, ERR_DAMAGED, DAMAGED_HINT, "the vault row of %s \"%s\" is missing from %s",
                   kind, name, store->path);
}

bool sealed_delete(struct store *store, const char *kind, const char *name, struct err *err)
{
    const struct value *key = VALUES(db_text(kind), db_text(name));

    return db_write(store, "DELETE FROM vault WHERE kind = ? AND name = ?", key, err) &&
           rows_delete(store, TABLE_VAULT, key, err);
}

bool vault_put(struct store *store, enum vault_kind kind, const char *name, const json_t *value,
               struct err *err)
{
    store->must_scrub |= kind == VAULT_SECRET;
    return sealed_put(store, kind_names[kind], name, value, err);
}

bool vault_delete(struct store *store, enum vault_kind kind, const char *name, struct err *err)
{
    store->must_scrub |= kind == VAULT_SECRET;
    return sealed_delete(store, kind_names[kind], name, err);
}

bool vault_load(struct store *store, enum vault_kind kind, json_t **out, struct err *err)
{
    json_auto_t *all = json_object();
    AUTO(query) rows = db_query(store, SELECT_VAULT "WHERE kind = ? ORDER BY name",
                                VALUES(db_text(kind_names[kind])), err);

    while (db_next(&rows, err)) {
        json_t *value = NULL;
        if (!read_row(&rows, &value, err))
            return false;
        json_object_set_new_nocheck(all, db_column_text(&rows, 1), value);
    }
    if (rows.failed || !rows_require_count(store, kind_names[kind], json_object_size(all), err))
        return false;
    *out = MOVE(all);
    return true;
}

bool vault_check(struct store *store, struct err *err)
{
    AUTO(query) rows = db_query(store, SELECT_VAULT, NULL, err);

    while (db_next(&rows, err)) {
        json_auto_t *value = NULL;
        if (!read_row(&rows, &value, err))
            return false;
    }
    return !rows.failed;
}

bool vault_reseal(struct store *store, const struct keys *old, struct err *err)
{
    for (int64_t rowid = INT64_MIN;;) {
        AUTO(query) row = db_query(store, SELECT_VAULT "WHERE rowid > ? ORDER BY rowid LIMIT 1",
                                   VALUES(db_integer(rowid)), err);
        AUTO(buf) plain = {0};

        if (!db_next(&row, err))
            return !row.failed;
        rowid = db_column_integer(&row, 3);
        /* Copies, since the write changes the row that the query stands on. */
        AUTO_FREE char *kind = xstrdup(db_column_text(&row, 0));
        AUTO_FREE char *name = xstrdup(db_column_text(&row, 1));
        if (!open_row(old, &row, &plain, err) || !write_row(store, kind, name, &plain, err))
            return false;
    }
}

/* secure_delete zeroes a row where it lies, but not the copies that were left in a page's free
 * space when rows moved between pages. Emptying a table zeroes all of its pages. */
bool vault_rewrite(struct store *store, struct err *err)
{
    static const char *const steps[] = {
        "PRAGMA secure_delete = ON", /* in case audit_remove_through could not set it back */
        "CREATE TEMP TABLE vault_copy AS SELECT * FROM vault",
        "CREATE TEMP TABLE slots_copy AS SELECT * FROM slots",
        "DELETE FROM vault",
        "DELETE FROM slots",
        "INSERT INTO vault SELECT * FROM vault_copy",
        "INSERT INTO slots SELECT * FROM slots_copy",
        "DROP TABLE vault_copy",
        "DROP TABLE slots_copy",
    };

    for (size_t i = 0; i < COUNT(steps); i++)
        if (!db_write(store, steps[i], NULL, err))
            return false;
    return true;
}
