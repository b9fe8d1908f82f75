#include "store/salvage.h"

#include "base/clock.h"
#include "base/file.h"
#include "store/chain.h"
#include "store/damage.h"
#include "store/db.h"
#include "store/draft.h"
#include "store/head.h"
#include "store/record_search.h"
#include "store/schema.h"
#include "store/slots.h"
#include "store/vault.h"

#include <fcntl.h>
#include <unistd.h>

struct salvage {
    struct store *damaged, *fresh;
    struct draft draft, records; /* of the new store, and of the file of records */
    int lock;
    char *previous_broker; /* NULL if it cannot be read */
    json_t *lost;
    bool lost_unnamed;
    struct buf head;   /* the damaged store's fact `head` */
    int64_t format;    /* the damaged store's format */
    bool is_behind;    /* the damaged store has lost its newest records */
    bool is_confirmed; /* the rows that were saved are those of its last commit */
    int64_t record_count;
};

static void salvage_drop(struct salvage *salvage)
{
    store_drop(&salvage->damaged);
    store_drop(&salvage->fresh);
    draft_drop(&salvage->draft);
    draft_drop(&salvage->records);
    fd_drop(&salvage->lock);
    json_decref(salvage->lost);
    buf_drop(&salvage->head);
    free(salvage->previous_broker);
}

struct copy {
    struct store *to;
    const char *insert; /* takes every column that was selected, the rowid too */
};

static bool copy_row(void *context, const struct query *row, struct err *err)
{
    const struct copy *copy = context;
    struct value values[10] = {0};

    for (int i = 0; i < sqlite3_column_count(row->row); i++) {
        values[i] = db_column_value(row, i);
        if (values[i].type == SQLITE_FLOAT) /* damage can give a column any type */
            values[i] = db_integer(db_column_integer(row, i));
    }
    return db_write(copy->to, copy->insert, values, err);
}

static bool copy_table(struct salvage *salvage, const char *select, const char *insert, bool *whole,
                       struct err *err)
{
    return rows_around_damage(salvage->damaged, select, copy_row,
                              &(struct copy){salvage->fresh, insert}, whole, err);
}

static void note_lost(struct salvage *salvage, const char *kind, const char *name)
{
    json_auto_t *entry = json_pack("{s:o, s:o}", "kind", json_text(kind), "name", json_text(name));

    if (TEXT_IN(kind, "task", "counters"))
        return; /* these are dropped in any case */
    for (size_t i = 0; i < json_array_size(salvage->lost); i++)
        if (json_equal(entry, json_array_get(salvage->lost, i)))
            return;
    json_array_append(salvage->lost, entry);
}

/* Sets *sound if the new vault has the row, and it decrypts. Otherwise the row is lost. */
static bool check_row(struct salvage *salvage, const char *kind, const char *name, bool *sound,
                      struct err *err)
{
    json_auto_t *value = NULL;

    *sound = sealed_get(salvage->fresh, kind, name, &value, err);
    if (!*sound && err->code != ERR_DAMAGED)
        return false;
    if (!*sound)
        note_lost(salvage, kind, name);
    return true;
}

static bool copy_vault_row(void *context, const struct query *row, struct err *err)
{
    struct salvage *salvage = context;
    const char *kind = db_column_text(row, 1), *name = db_column_text(row, 2);
    struct reader sealed = db_column(row, 3);
    bool sound;

    return db_write(salvage->fresh, "INSERT OR IGNORE INTO vault VALUES (?, ?, ?)",
                    VALUES(db_text(kind), db_text(name), db_blob(sealed.at, sealed.left)), err) &&
           check_row(salvage, kind, name, &sound, err) &&
           (sound || sealed_delete(salvage->fresh, kind, name, err));
}

static bool copy_vault(struct salvage *salvage, struct err *err)
{
    bool whole = true, sound;

    if (!rows_around_damage(
            salvage->damaged,
            "SELECT rowid, kind, name, sealed FROM vault WHERE rowid >= ? ORDER BY 1",
            copy_vault_row, salvage, &whole, err) ||
        !rows_forget_tasks(salvage->fresh, err))
        return false;
    /* The table's index lies in other pages, and still knows what the unreadable rows were. */
    AUTO(query) names =
        db_query(salvage->damaged, "SELECT kind, name FROM vault ORDER BY kind, name", NULL, err);
    if (names.failed)
        return false;
    while (db_next(&names, err))
        if (!check_row(salvage, db_column_text(&names, 0), db_column_text(&names, 1), &sound, err))
            return false;
    salvage->lost_unnamed = !whole && names.failed;
    return true;
}

/* A slot opens without its vault row, but cannot be given a new data key. The one that has just
 * been opened can be made anew. */
static bool mend_slot(struct salvage *salvage, const struct unseal *unseal, struct err *err)
{
    json_auto_t *row = NULL, *removed = NULL, *added = NULL;
    AUTO(new_slot) *slot = NULL;
    const struct short_text id = integer_format(salvage->fresh->state.slot_id);

    if (sealed_get(salvage->fresh, "slot", id.text, &row, err))
        return true;
    for (size_t i = json_array_size(salvage->lost); i-- > 0;) {
        const json_t *entry = json_array_get(salvage->lost, i);
        if (text_equal(json_get_string(entry, "kind"), "slot") &&
            text_equal(json_get_string(entry, "name"), id.text))
            (void)json_array_remove(salvage->lost, i);
    }
    return new_slot_derive(unseal, &slot, err) &&
           slot_replace(salvage->fresh, id.text, slot, &removed, &added, err);
}

static bool copy_identity(struct salvage *salvage, struct err *err)
{
    struct store *fresh = salvage->fresh;
    json_auto_t *sealed = NULL;
    AUTO(buf) fact = {0};

    if (!sealed_get(fresh, "key", "signing", &sealed, IGNORE_ERR) ||
        !key_from_text(json_get_string(sealed, "key"), fresh->keys->signing,
                       sizeof fresh->keys->signing) ||
        crypto_sign_ed25519_sk_to_pk(fresh->state.public_key, fresh->keys->signing) != 0) {
        identity_new_signing_key(fresh);
        note_lost(salvage, "key", "signing");
    }
    const char *id = json_get_string(sealed, "broker");
    if (!id && fact_get(salvage->damaged, "broker", &fact, IGNORE_ERR) &&
        text_is_name(buf_text(&fact)))
        id = buf_text(&fact);
    salvage->previous_broker = id && *id ? xstrndup(id, STORED_ID_SIZE - 1) : NULL;
    identity_new_broker(fresh);
    return identity_save(fresh, err);
}

/* Compares the saved rows with the head, before anything changes them. continue_chain checks that
 * the head itself is authentic. */
static bool compare_rows(struct salvage *salvage, struct err *err)
{
    if (!rows_bind(salvage->fresh, err))
        return false;
    salvage->is_confirmed = fact_get(salvage->damaged, "head", &salvage->head, IGNORE_ERR) &&
                            head_names_rows(salvage->fresh, &salvage->head, ROWS_LASTING);
    return true;
}

/* Copies every record that can be read. continue_chain finds out whether any is missing. */
static bool copy_chain(struct salvage *salvage, struct err *err)
{
    bool whole = true;

    return copy_table(salvage,
                      "SELECT seq, record, task, lease FROM audit WHERE seq >= ? ORDER BY 1",
                      "INSERT OR IGNORE INTO audit VALUES (?, ?, ?, ?)", &whole, err) &&
           (salvage->format == 1 ||
            copy_table(salvage, "SELECT seq, record FROM archives WHERE seq >= ? ORDER BY 1",
                       "INSERT OR IGNORE INTO archives VALUES (?, ?)", &whole, err)) &&
           db_number(salvage->fresh, "SELECT count(*) FROM audit", NULL, &salvage->record_count,
                     err);
}

static bool copy_all(struct salvage *salvage, const struct unseal *unseal, struct err *err)
{
    struct store *fresh = salvage->fresh;
    bool whole = true;

    if (!keys_allocate(salvage->damaged, err) || !slots_unseal(salvage->damaged, unseal, err) ||
        !keys_allocate(fresh, err))
        return false;
    *fresh->keys = *salvage->damaged->keys;
    fresh->state.slot_id = salvage->damaged->state.slot_id;
    return store_begin(fresh, err) && schema_migrate(fresh, err) &&
           copy_table(salvage,
                      "SELECT id, kind, name, created_at, salt, passes, memory, wrapped FROM slots"
                      " WHERE id >= ? ORDER BY 1",
                      "INSERT OR IGNORE INTO slots VALUES (?, ?, ?, ?, ?, ?, ?, ?)", &whole, err) &&
           copy_vault(salvage, err) && compare_rows(salvage, err) &&
           mend_slot(salvage, unseal, err) && copy_identity(salvage, err) &&
           copy_chain(salvage, err) && store_commit(fresh, err);
}

/* Writes one record on each line, as in an export. One that is no longer JSON is left out. */
static bool write_records(struct salvage *salvage, struct err *err)
{
    AUTO_CLOSE int file = open(salvage->records.path, O_WRONLY | O_CLOEXEC);
    struct audit_range range = {0};

    if (file < 0)
        return err_errno(err, "cannot open %s", salvage->records.path);
    salvage->record_count = 0;
    for (bool more = true; more;) {
        AUTO(buf) page = {0};
        AUTO(buf) kept = {0};
        struct reader line;

        if (!audit_page(salvage->fresh, &range, &page, &more, err))
            return false;
        for (struct reader in = buf_reader(&page); reader_field(&in, '\n', &line);) {
            json_auto_t *record = NULL;

            if (!json_parse(line, &record, IGNORE_ERR) || !json_is_object(record))
                continue;
            buf_add(&kept, line.at, line.left);
            buf_add_char(&kept, '\n');
            salvage->record_count++;
        }
        if (!fd_write_all(file, kept.data, kept.len, err))
            return err_prefix(err, "%s", salvage->records.path);
    }
    return true;
}

static bool record_salvage(struct salvage *salvage, bool chain_is_whole, struct err *err)
{
    struct store *fresh = salvage->fresh;
    AUTO_FREE char *reason = text_format(
        "a damaged store was salvaged%s%s%s", chain_is_whole ? "" : ", and its chain was not whole",
        salvage->is_behind ? "; it had gone back in time" : "",
        salvage->is_confirmed ? "" : "; its vault was not shown to be the newest");

    if (!chain_is_whole) {
        fresh->state.seq = 0;
        memset(fresh->state.hash, 0, sizeof fresh->state.hash);
    }
    return store_begin(fresh, err) &&
           (chain_is_whole || (db_write(fresh, "DELETE FROM audit", NULL, err) &&
                               db_write(fresh, "DELETE FROM archives", NULL, err))) &&
           identity_record(fresh, chain_is_whole ? "broker.restore" : "broker.init",
                           salvage->previous_broker, reason, err) &&
           store_commit(fresh, err);
}

/* No checkpoint may sign a history that has changed: every record must follow from the one
 * before, up to the newest that the damaged store's own broker wrote. */
static bool continue_chain(struct salvage *salvage, chain_check *verify, struct err *err)
{
    const bool has_head = salvage->previous_broker && chain_load_head(salvage->fresh, err) &&
                          head_check_chain(salvage->fresh, &salvage->head, salvage->format, err);

    salvage->is_confirmed &= has_head && !salvage->is_behind;
    if (has_head && verify(salvage->draft.path, err))
        return record_salvage(salvage, true, err);
    return (!salvage->previous_broker || err->code == ERR_DAMAGED) &&
           draft_start(salvage->damaged->path, &salvage->records, err) &&
           write_records(salvage, err) && record_salvage(salvage, false, err);
}

static bool publish(struct salvage *salvage, const char *path, json_t **out, struct err *err)
{
    const bool has_records = salvage->records.path != NULL;
    AUTO_FREE char *aside = text_format("%s.damaged-%s", path, time_format(clock_wall()).text);
    AUTO_FREE char *records = text_format("%s.jsonl", aside);
    json_auto_t *summary =
        json_pack("{s:s, s:s?, s:o, s:I, s:o?, s:O, s:b, s:b}", "broker",
                  salvage->fresh->state.broker, "previous_broker", salvage->previous_broker,
                  "replaced", json_text(aside), "records", (json_int_t)salvage->record_count,
                  "records_file", has_records ? json_text(records) : NULL, "lost", salvage->lost,
                  "lost_unnamed", salvage->lost_unnamed, "confirmed", salvage->is_confirmed);

    store_drop(&salvage->damaged);
    store_drop(&salvage->fresh);
    give_to_directory_owner(salvage->draft.path);
    if (has_records)
        give_to_directory_owner(salvage->records.path);
    if ((has_records && !draft_publish(&salvage->records, records, false, err)) ||
        !database_rename(path, aside, err))
        return false;
    if (!draft_publish(&salvage->draft, path, false, err))
        return err_prefix(err, "the damaged store is now %s", aside);
    *out = MOVE(summary);
    return true;
}

bool store_salvage(const char *path, const struct unseal *unseal, chain_check *verify,
                   bool is_behind, json_t **out, struct err *err)
{
    AUTO(salvage) salvage = {.lock = -1, .lost = json_array(), .is_behind = is_behind};

    return store_lock(path, &salvage.lock, err) &&
           store_open_unchecked(path, SQLITE_OPEN_READONLY, &salvage.damaged, err) &&
           schema_check(salvage.damaged, err) &&
           schema_format(salvage.damaged, &salvage.format, err) &&
           draft_start(path, &salvage.draft, err) &&
           store_open_unchecked(salvage.draft.path, SQLITE_OPEN_READWRITE, &salvage.fresh, err) &&
           copy_all(&salvage, unseal, err) && continue_chain(&salvage, verify, err) &&
           publish(&salvage, path, out, err);
}
