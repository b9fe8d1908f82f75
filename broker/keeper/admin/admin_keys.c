/* The admin routes for key slots, key rotation and backups. */
#include "base/document.h"
#include "broker/keeper/admin/server.h"
#include "store/handle.h"
#include "store/slots.h"

struct key_change {
    struct call *call;
    struct new_slot *slot;
    json_t *reply;
};

static void key_change_drop(struct key_change **slot)
{
    struct key_change *change = MOVE(*slot);

    if (!change)
        return;
    new_slot_drop(&change->slot);
    json_decref(change->reply);
    free(change);
}

/* Commits the change, erases the ciphertext that it replaced, and replies. */
static bool commit_change(store_change_fn *apply, struct key_change *change, unsigned status,
                          struct err *err)
{
    if (!journal_transact(apply, change, NULL, err))
        return false;
    if (!store_truncate_wal(keeper.store, err)) {
        journal_scrub();
        (void)json_object_set_new(change->reply, "warning", json_text(err->message));
    }
    return call_reply(change->call, status, MOVE(change->reply));
}

static bool change_keys(struct call *call, store_change_fn *apply, struct err *err)
{
    AUTO(key_change) *change = NEW(key_change);

    change->call = call;
    return commit_change(apply, change, 200, err);
}

static bool record_slot(const struct call *call, enum event event, const json_t *slot,
                        struct err *err)
{
    AUTO(record_draft) record = call_record(call, event);

    json_put_value(&record.out, "slot", json_object_get(slot, "id"));
    json_put_value(&record.out, "kind", json_object_get(slot, "kind"));
    json_put_string(&record.out, "name", json_get_string(slot, "name"));
    return journal_append(&record, err);
}

static bool list_slots(struct call *call, struct err *err)
{
    json_t *slots = NULL;

    return store_slots(keeper.store, &slots, err) && call_reply(call, 200, slots);
}

/* On a worker thread: Argon2 takes too long for the keeper's. */
static bool derive_slot(const struct call *call, void *context, struct err *err)
{
    struct key_change *change = context;
    const char *value = json_get_string(call->body, "value");
    struct unseal unseal = {0};
    AUTO(buf) bytes = {0};

    if (!slot_kind_parse(json_get_string(call->body, "kind"), &unseal.kind))
        return err_set(err, ERR_MALFORMED, "send \"passphrase\" or \"key_file\"",
                       "kind: is not a kind of key slot");
    if (!value || !buf_add_unbase64(&bytes, reader_of_text(value), BASE64_PADDED))
        return err_set(err, ERR_MALFORMED, "send the passphrase or the key file's bytes in base64",
                       "value: is not base64");
    unseal.bytes = reader_of(buf_text(&bytes), bytes.len);
    return new_slot_derive(&unseal, &change->slot, err);
}

static bool apply_add(struct store *store, void *context, struct err *err)
{
    struct key_change *change = context;
    const struct call *call = change->call;

    return slot_add(store, change->slot, json_get_string(call->body, "name"), &change->reply,
                    err) &&
           record_slot(call, EVENT_BROKER_SLOT_ADD, change->reply, err);
}

static bool apply_replace(struct store *store, void *context, struct err *err)
{
    struct key_change *change = context;
    const struct call *call = change->call;
    json_auto_t *removed = NULL;

    return slot_replace(store, json_get_string(call->body, "replaces"), change->slot, &removed,
                        &change->reply, err) &&
           record_slot(call, EVENT_BROKER_SLOT_ADD, change->reply, err) &&
           record_slot(call, EVENT_BROKER_SLOT_REMOVE, removed, err);
}

static bool finish_add(struct call *call, void *context, bool ok, struct err *err)
{
    AUTO(key_change) *change = context;
    bool replaces = json_object_get(call->body, "replaces");

    change->call = call;
    return ok && commit_change(replaces ? apply_replace : apply_add, change, 201, err);
}

static bool add_slot(struct call *call, struct err *err)
{
    static const char *const keys[] = {"kind", "value", "name", "replaces", NULL};

    if (!document_check_keys(call->body, "", keys, err))
        return false;
    for (const char *const *key = keys; *key; key++)
        if (json_object_get(call->body, *key) && !json_get_string(call->body, *key))
            return err_set(err, ERR_MALFORMED, "put it in quotes", "%s: must be a string", *key);
    if (json_object_get(call->body, "name") && json_object_get(call->body, "replaces"))
        return err_set(err, ERR_MALFORMED, "leave the name out",
                       "name: a slot that replaces another keeps its name");
    return call_work(call, derive_slot, finish_add, NEW(key_change));
}

static bool apply_remove(struct store *store, void *context, struct err *err)
{
    struct key_change *change = context;

    return slot_remove(store, change->call->arg, &change->reply, err) &&
           record_slot(change->call, EVENT_BROKER_SLOT_REMOVE, change->reply, err);
}

static bool remove_slot(struct call *call, struct err *err)
{
    return change_keys(call, apply_remove, err);
}

static bool apply_data_key(struct store *store, void *context, struct err *err)
{
    struct key_change *change = context;
    AUTO(record_draft) record = call_record(change->call, EVENT_BROKER_DATA_KEY);

    change->reply = json_pack("{s:s}", "key", "data");
    return data_key_rotate(store, err) && journal_append(&record, err);
}

static bool apply_signing_key(struct store *store, void *context, struct err *err)
{
    struct key_change *change = context;
    json_auto_t *record =
        json_pack("{s:s, s:I, s:s}", "event", event_name(EVENT_BROKER_SIGNING_KEY), "uid",
                  (json_int_t)change->call->peer->uid, "user", change->call->peer->user);

    if (!signing_key_rotate(store, record, err))
        return false;
    change->reply = json_join(json_pack("{s:s}", "key", "signing"), store_public_key(store));
    return true;
}

static bool rotate_key(struct call *call, struct err *err)
{
    static const char *const keys[] = {"key", NULL};
    const char *key = json_get_string(call->body, "key");

    if (!document_check_keys(call->body, "", keys, err))
        return false;
    if (!TEXT_IN(key, "data", "signing"))
        return err_set(err, ERR_MALFORMED, "send \"data\" or \"signing\"",
                       "key: is not a key that can be rotated");
    return change_keys(call, text_equal(key, "data") ? apply_data_key : apply_signing_key, err);
}

/* The caller copies the file itself, with its own rights to read and to write. */
static bool announce_backup(struct call *call, struct err *err)
{
    struct record_draft record = call_record(call, EVENT_BROKER_BACKUP);
    AUTO(buf) checkpoint = {0};

    return journal_transact(NULL, NULL, &record, err) && journal_checkpoint(&checkpoint, err) &&
           call_reply_bytes(call, "application/json", &checkpoint);
}

const struct route key_routes[] = {
    {"GET", "/v1/keys", ROLE_ADMIN, list_slots},
    {"POST", "/v1/keys", ROLE_ADMIN, add_slot},
    {"POST", "/v1/keys/rotate", ROLE_ADMIN, rotate_key},
    {"DELETE", "/v1/keys/*", ROLE_ADMIN, remove_slot},
    {"POST", "/v1/backup", ROLE_ADMIN, announce_backup},
    {NULL},
};
