/* The fact `head`, which each commit writes anew:
 *
 *     SEQ:MAC:LASTING:TASKS:SIGNATURE
 *
 * LASTING and TASKS are the digests of the two groups of rows. The MAC and the signature cover them
 * and the hash of the newest record. The MAC is for the broker, whose next checkpoint would
 * otherwise sign whatever was written into the file while it was stopped. The signature tells the
 * same to anyone with the public key, also of records that no checkpoint follows yet.
 *
 * In format 1 it is SEQ:MAC, with a MAC of that hash alone, for another purpose. So a store that is
 * relabelled as format 1 opens only if its chain is cut back to before the migration, too. */
#include "store/head.h"

#include "base/text.h"
#include "store/db.h"

#define EVIDENCE_HINT "keep the file as evidence and run `chit audit verify`; then " DAMAGED_HINT

enum { DIGEST_HEX = 2 * DIGEST_SIZE, ROWS_TEXT_LEN = ROW_GROUPS * (DIGEST_HEX + 1) - 1 };

/* The parts of the fact, which they borrow. Those that it lacks are empty. */
struct head {
    struct reader seq, mac, rows, signature;
};

static struct head head_of(struct reader in)
{
    const struct reader none = reader_of_text("");
    struct head head = {none, none, none, none};

    if (reader_field(&in, ':', &head.seq) && reader_field(&in, ':', &head.mac) &&
        reader_take(&in, ROWS_TEXT_LEN, &head.rows) && reader_skip(&in, ":"))
        head.signature = in;
    return head;
}

static void add_mac(struct buf *out, const struct store *store, struct reader rows)
{
    uint8_t message[sizeof store->state.hash + ROWS_TEXT_LEN], mac[MAC_SIZE];

    memcpy(message, store->state.hash, sizeof store->state.hash);
    memcpy(message + sizeof store->state.hash, rows.at, rows.left);
    keys_mac(store->keys, rows.left ? "head and rows" : "head",
             reader_of(message, sizeof store->state.hash + rows.left), mac);
    buf_add_hex(out, mac, sizeof mac);
}

void head_add_message(struct buf *out, const char *broker, int64_t seq, const char *hash,
                      const char *rows)
{
    buf_printf(out, "chit-head-v1\n%s\n%lld\n%s\n%s\n", broker, (long long)seq, hash, rows);
}

bool head_save(struct store *store, struct err *err)
{
    struct state *state = &store->state;
    char hash[2 * sizeof state->hash + 1];
    AUTO_FREE char *rows = text_format("%s:%s", rows_digest(&state->rows[ROWS_LASTING]),
                                       rows_digest(&state->rows[ROWS_OF_TASKS]));
    AUTO(buf) message = {0};
    AUTO(buf) fact = {0};

    head_add_message(&message, state->broker, state->seq,
                     sodium_bin2hex(hash, sizeof hash, state->hash, sizeof state->hash), rows);
    json_auto_t *signature = keys_sign(store->keys, &message);
    buf_printf(&fact, "%lld:", (long long)state->seq);
    add_mac(&fact, store, reader_of_text(rows));
    buf_printf(&fact, ":%s:%s", rows, json_string_value(signature));
    return fact_put(store, "head", fact.data, err);
}

bool head_check_chain(const struct store *store, const struct buf *fact, int64_t format,
                      struct err *err)
{
    const struct head head = head_of(reader_of_text(buf_text(fact)));
    AUTO(buf) mac = {0};

    add_mac(&mac, store, head.rows);
    if ((format > 1) == (head.rows.left > 0) &&
        reader_is(head.seq, integer_format(store->state.seq).text) && head.mac.left == mac.len &&
        sodium_memcmp(head.mac.at, mac.data, mac.len) == 0)
        return true;
    return err_set(err, ERR_DAMAGED, EVIDENCE_HINT,
                   "the audit chain in %s, or its head, was changed: record %lld at its end is not "
                   "shown to be the last one this broker wrote",
                   store->path, (long long)store->state.seq);
}

bool head_names_rows(struct store *store, const struct buf *fact, enum row_group group)
{
    struct reader in = head_of(reader_of_text(buf_text(fact))).rows, digest;

    return reader_take(&in, (size_t)group * (DIGEST_HEX + 1), NULL) &&
           reader_take(&in, DIGEST_HEX, &digest) &&
           reader_is(digest, rows_digest(&store->state.rows[group]));
}

bool head_check_rows(struct store *store, const struct buf *fact, struct err *err)
{
    static const char *const words[ROW_GROUPS] = {
        [ROWS_LASTING] = "secrets, templates, keys or minted credentials",
        [ROWS_OF_TASKS] = "tasks or leases",
    };

    for (enum row_group group = 0; group < ROW_GROUPS; group++)
        if (!head_names_rows(store, fact, group))
            return err_set(err, ERR_DAMAGED, EVIDENCE_HINT,
                           "the rows of %s in %s are not those that the broker last wrote: one was "
                           "put back, deleted or changed",
                           words[group], store->path);
    return true;
}

json_t *head_to_json(struct reader fact, const char *public_key)
{
    const struct head head = head_of(fact);

    if (!head.signature.left)
        return NULL;
    return json_pack("{s:o, s:o, s:o}", "rows", json_bytes(head.rows), "signature",
                     json_bytes(head.signature), "public_key", json_text(public_key));
}

bool store_check_rows(struct store *store, struct err *err)
{
    AUTO(buf) fact = {0};

    /* One snapshot, since the broker may be writing. */
    if (!db_script(store, "BEGIN", err))
        return false;
    bool ok = fact_get(store, "head", &fact, err) && rows_add_up(store, err) &&
              head_check_rows(store, &fact, err);
    store_rollback(store);
    return ok;
}
