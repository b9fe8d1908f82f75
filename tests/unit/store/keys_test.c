/* Key slots, rotation, and the erasing of old ciphertext. */
#include "base/file.h"
#include "base/text.h"
#include "store/backup.h"
#include "store/db.h"
#include "store/slots.h"
#include "store/vault.h"
#include "tests/unit/store/scratch.h"

#include <string.h>

enum { FILE_MAX = 16 << 20, PIECE = 24, SEED = 3, ROUNDS = 400, NAMES = 60 };

static bool commit(struct store *store, bool ok, struct err *err)
{
    if (ok && store_commit(store, err))
        return store_truncate_wal(store, err);
    store_rollback(store);
    return false;
}

/* One whole transaction, with its scrub. */
#define CHANGE(store, call) commit(store, store_begin(store, &err) && (call), &err)

static bool remove_slot(struct store *store, const char *which, struct err *err)
{
    json_auto_t *removed = NULL;

    return slot_remove(store, which, &removed, err);
}

static void slots_open_until_removed_and_the_last_stays(void **state)
{
    const struct scratch *scratch = *state;
    struct store *store = scratch->store;
    struct err err;

    FAILS(store_unseals(scratch->path, scratch_key(1), &err), ERR_WRONG_KEY, "wrong key file");
    OK(CHANGE(store, add_key_slot(store, 1, &err)));
    OK(CHANGE(store, remove_slot(store, "1", &err)));
    OK(store_unseals(scratch->path, scratch_key(1), &err));
    FAILS(store_unseals(scratch->path, scratch_key(0), &err), ERR_WRONG_KEY, "wrong key file");
    FAILS(CHANGE(store, remove_slot(store, "1", &err)), ERR_NOT_FOUND, "no key slot 1");
    FAILS(CHANGE(store, remove_slot(store, "2", &err)), ERR_CONFLICT, "last key slot");
    for (int count = 1; count < SLOTS_MAX; count++)
        OK(CHANGE(store, add_key_slot(store, 2, &err)));
    FAILS(CHANGE(store, add_key_slot(store, 2, &err)), ERR_LIMIT, "16 key slots");
}

static void passphrase_slot_follows_its_stored_costs(void **state)
{
    struct scratch *scratch = *state;
    const struct unseal right = {SLOT_PASSPHRASE, reader_of_text("correct horse")};
    AUTO(new_slot) *slot = NULL;
    json_auto_t *added = NULL;
    struct err err;

    FAILS(store_unseals(scratch->path, &right, &err), ERR_WRONG_KEY, "no slot for a passphrase");
    OK(new_slot_derive(&right, &slot, &err));
    OK(CHANGE(scratch->store, slot_add(scratch->store, slot, "mine", &added, &err)));
    OK(CHANGE(scratch->store, data_key_rotate(scratch->store, &err)));
    OK(store_unseals(scratch->path, &right, &err));
    scratch_edit(scratch, "UPDATE slots SET memory = 8192 WHERE id = 2");
    FAILS(store_unseals(scratch->path, &right, &err), ERR_WRONG_KEY, "wrong passphrase");
    scratch_edit(scratch, "UPDATE slots SET memory = 1 << 40 WHERE id = 2");
    FAILS(store_unseals(scratch->path, &right, &err), ERR_DAMAGED, "key slot 2");
}

static void damaged_slot_does_not_lock_out_the_others(void **state)
{
    struct scratch *scratch = *state;
    struct err err;

    OK(CHANGE(scratch->store, add_key_slot(scratch->store, 1, &err)));
    scratch_edit(scratch, "UPDATE slots SET wrapped = x'00' WHERE id = 1");
    OK(store_unseals(scratch->path, scratch_key(1), &err));
}

static void planted_slot_is_not_given_the_new_data_key(void **state)
{
    struct scratch *scratch = *state;
    struct err err;

    scratch_edit(scratch, "INSERT INTO slots SELECT 7, kind, name, created_at, randomblob(16),"
                          " passes, memory, wrapped FROM slots");
    scratch_reopen(scratch);
    struct store *store = scratch->store;
    FAILS(CHANGE(store, data_key_rotate(store, &err)), ERR_DAMAGED, "slot \"7\"");
    OK(CHANGE(store, remove_slot(store, "7", &err)));
    OK(CHANGE(store, data_key_rotate(store, &err)));
}

static void add_tasks_and_leases(struct store *store, int count)
{
    struct err err;

    OK(store_begin(store, &err));
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *name = text_format("t-%d", i);
        OK(put_text(store, VAULT_TASK, name, name, &err) && issue_lease(store, &err));
    }
    OK(store_commit(store, &err));
}

static void new_data_key_keeps_every_row_and_slot(void **state)
{
    struct scratch *scratch = *state;
    AUTO(buf) before = {0};
    AUTO(buf) after = {0};
    struct err err;

    add_tasks_and_leases(scratch->store, 500);
    OK(CHANGE(scratch->store, add_key_slot(scratch->store, 1, &err)));
    struct keys old = *scratch->store->keys;
    describe_store(scratch->store, &before);
    OK(CHANGE(scratch->store, data_key_rotate(scratch->store, &err)));
    store_drop(&scratch->store);
    OK(store_open(scratch->path, scratch_key(1), &scratch->store, &err));
    describe_store(scratch->store, &after);
    assert_string_equal(buf_text(&before), buf_text(&after));
    *scratch->store->keys = old;
    FAILS(vault_check(scratch->store, &err), ERR_DAMAGED, "edited or swapped");
}

/* Adds the first and the last bytes of each value that the query gives. */
static void add_pieces(struct store *store, const char *sql, const char *name, struct buf *pieces)
{
    AUTO(query) rows = {0};
    struct err err;

    rows = db_query(store, sql, name ? VALUES(db_text(name)) : NULL, &err);
    OK(!rows.failed);
    while (db_next(&rows, &err)) {
        struct reader value = db_column(&rows, 0);
        buf_add(pieces, value.at, PIECE);
        assert_true(reader_take(&value, value.left - PIECE, NULL));
        buf_add(pieces, value.at, PIECE);
    }
    OK(!rows.failed);
}

/* Reading the files drops this process's locks on them, which is harmless with no other process. */
static size_t pieces_on_disk(const struct scratch *scratch, const struct buf *pieces)
{
    AUTO(buf) disk = {0};
    struct reader piece;
    struct err err;
    size_t found = 0;

    OK(file_read(scratch->path, FILE_MAX, &disk, &err) &&
       file_read(scratch->wal, FILE_MAX, &disk, &err));
    for (struct reader in = reader_of(pieces->data, pieces->len); reader_take(&in, PIECE, &piece);)
        found += memmem(disk.data, disk.len, piece.at, PIECE) != NULL;
    return found;
}

static const char select_secret[] = "SELECT sealed FROM vault WHERE kind = 'secret' AND name = ?";

/* Rows of all sizes come and go, so that SQLite moves them between pages. With this seed,
 * secure_delete alone leaves a copy behind in SQLite 3.40. */
static void replaced_secret_leaves_no_ciphertext(void **state)
{
    const struct scratch *scratch = *state;
    struct store *store = scratch->store;
    unsigned seed = SEED;
    size_t checked = 0;
    struct err err;

    OK(db_script(store, "PRAGMA synchronous = OFF", &err));
    for (int round = 0; round < ROUNDS; round++) {
        AUTO_FREE char *name = text_format("n%d", rand_r(&seed) % NAMES);
        AUTO_FREE char *value = text_format("%*s", rand_r(&seed) % (round % 9 ? 900 : 9000), "");
        AUTO(buf) old = {0};

        if (rand_r(&seed) % 2) {
            OK(store_begin(store, &err) && put_text(store, VAULT_TASK, name, value, &err) &&
               store_commit(store, &err));
            continue;
        }
        add_pieces(store, select_secret, name, &old);
        OK(CHANGE(store, rand_r(&seed) % 3 ? put_text(store, VAULT_SECRET, name, value, &err)
                                           : vault_delete(store, VAULT_SECRET, name, &err)));
        assert_int_equal(pieces_on_disk(scratch, &old), 0);
        checked += old.len > 0;
    }
    assert_true(checked > ROUNDS / 8);
}

static void old_data_key_leaves_no_ciphertext(void **state)
{
    const struct scratch *scratch = *state;
    AUTO(buf) old = {0};
    struct err err;

    add_tasks_and_leases(scratch->store, 200);
    add_pieces(scratch->store, "SELECT sealed FROM vault UNION ALL SELECT wrapped FROM slots", NULL,
               &old);
    assert_int_equal(pieces_on_disk(scratch, &old), old.len / PIECE);
    OK(CHANGE(scratch->store, data_key_rotate(scratch->store, &err)));
    assert_int_equal(pieces_on_disk(scratch, &old), 0);
}

static void scrub_that_a_reader_delays_can_be_repeated(void **state)
{
    const struct scratch *scratch = *state;
    struct store *store = scratch->store;
    AUTO(store) *reader = NULL;
    AUTO(buf) old = {0};
    struct err err;

    OK(CHANGE(store, put_text(store, VAULT_SECRET, "a", "one", &err)));
    add_pieces(store, select_secret, "a", &old);
    OK(store_open_reader(scratch->path, &reader, &err) &&
       db_script(reader, "BEGIN; SELECT * FROM audit", &err));
    FAILS(CHANGE(store, vault_delete(store, VAULT_SECRET, "a", &err)), ERR_UNAVAILABLE, "reads it");
    assert_int_equal(pieces_on_disk(scratch, &old), 2);
    store_drop(&reader);
    OK(store_truncate_wal(store, &err));
    assert_int_equal(pieces_on_disk(scratch, &old), 0);
}

static void restore_keeps_the_revocation_queue_and_no_task(void **state)
{
    struct scratch *scratch = *state;
    struct store *store = scratch->store;
    json_auto_t *backup = NULL;
    json_auto_t *restored = NULL;
    AUTO(buf) found = {0};
    struct err err;

    OK(store_begin(store, &err) && issue_lease(store, &err));
    for (enum vault_kind kind = VAULT_SECRET; kind <= VAULT_CREDENTIAL; kind++)
        OK(put_text(store, kind, "a", "b", &err));
    OK(store_commit(store, &err) &&
       store_backup(scratch->path, scratch->other, false, &backup, &err));
    store_drop(&scratch->store);
    OK(store_restore(scratch->other, scratch->path, scratch_key(0), true, &restored, &err));
    scratch_reopen(scratch);
    describe_store(scratch->store, &found);
    assert_string_equal(buf_text(&found), "records 6; slots 1; leases; vault "
                                          "{\"a\":\"b\"}{\"a\":\"b\"}{}{}{\"a\":\"b\"}");
    assert_string_not_equal(store_broker_id(scratch->store), json_get_string(backup, "broker"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(slots_open_until_removed_and_the_last_stays),
        SCRATCH_TEST(passphrase_slot_follows_its_stored_costs),
        SCRATCH_TEST(damaged_slot_does_not_lock_out_the_others),
        SCRATCH_TEST(planted_slot_is_not_given_the_new_data_key),
        SCRATCH_TEST(new_data_key_keeps_every_row_and_slot),
        SCRATCH_TEST(replaced_secret_leaves_no_ciphertext),
        SCRATCH_TEST(old_data_key_leaves_no_ciphertext),
        SCRATCH_TEST(scrub_that_a_reader_delays_can_be_repeated),
        SCRATCH_TEST(restore_keeps_the_revocation_queue_and_no_task),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
