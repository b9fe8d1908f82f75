/* chit key */
#include "base/json.h"
#include "base/text.h"
#include "broker/cli/new_key.h"
#include "store/keys.h"

#include <stdlib.h>

/* Needs no key while the broker is stopped, which is when one wonders which keys there are. */
static bool load_slots(json_t **out, struct err *err)
{
    const struct settings *settings;
    AUTO(store) *store = NULL;

    if (broker_is_running())
        return broker_call("GET", NULL, out, err, "/v1/keys");
    return cli_settings(&settings, err) && store_open_reader(settings->database, &store, err) &&
           store_slots(store, out, err);
}

static bool run_list(struct args *args, struct err *err)
{
    static const struct column columns[] = {{"ID", "id"},         {"KIND", "kind"},
                                            {"NAME", "name"},     {"CREATED", "created_at"},
                                            {"IN USE", "in_use"}, {NULL}};
    json_auto_t *slots = NULL;

    return load_slots(&slots, err) && print_rows(args, slots, columns, "No key slots.", err);
}

static void print_warning(const json_t *reply)
{
    const char *warning = json_get_string(reply, "warning");

    if (warning)
        print_message("Warning: %s. The broker erases it as soon as it can.", warning);
}

/* Whether config.json names a file that no longer opens the store. */
static bool remembered_key_is_stale(const struct settings *settings)
{
    AUTO_FREE char *path = NULL;
    AUTO(buf) bytes = {0};
    struct unseal unseal = {0};
    struct err err;

    return settings_unseal_file(settings, &unseal.kind, &path, &err) && path &&
           settings_unseal(settings, &bytes, &unseal, &err) &&
           !store_unseals(settings->database, &unseal, &err) && err.code == ERR_WRONG_KEY;
}

/* After a slot is gone, the next start must not fail on its file. `successor` may be NULL. */
static void replace_stale_key(const struct settings *settings, const struct new_key *successor)
{
    struct err err;

    if (!remembered_key_is_stale(settings))
        return;
    if (successor && new_key_remember(successor, settings))
        return;
    if (!settings_remember_unseal(settings, SLOT_KEY_FILE, NULL, &err))
        print_message("Warning: %s.", err.message);
    print_message("The file that unsealed the broker no longer does. At its next start, type a "
                  "passphrase, or name another file in config.json or to `chit serve`.");
}

/* `field` is "name" or "replaces", and its `value` may be NULL. */
static bool send_slot(struct new_key *key, const char *field, const char *value, json_t **out,
                      struct err *err)
{
    AUTO(buf) encoded = {0};

    if (!new_key_obtain(key, err))
        return false;
    buf_add_base64(&encoded, buf_text(&key->bytes), key->bytes.len, BASE64_PADDED);
    json_auto_t *body = json_pack("{s:s, s:s, s:s*}", "kind", slot_kind_name(key->kind), "value",
                                  buf_text(&encoded), field, value);
    if (!body || encoded.failed)
        return err_no_memory(err);
    bool ok = broker_call("POST", body, out, err, "/v1/keys");
    /* Only a refusal proves that no slot needs the new file. */
    if (key->created && (ok || err_status(err->code) >= 500)) {
        key->created = false;
        print_message("Created the key file %s.", key->path);
    }
    return ok;
}

static bool run_add(struct args *args, struct err *err)
{
    const char *name = args_value(args, "name");
    const struct settings *settings;
    AUTO(new_key) key = {0};
    json_auto_t *slot = NULL;

    if (!cli_settings(&settings, err) || !new_key_from_flags(args, &key, err) ||
        (name && !check_name(name, "the name of a key slot", err)))
        return false;
    if (args_has(args, "remember") && !key.path)
        return err_set(err, ERR_USAGE, "give --key-file or --passphrase-file with it",
                       "--remember needs a file");
    /* First the broker, so that its question comes before those for the new passphrase. */
    if (!broker_call("GET", NULL, NULL, err, "/v1/keys") ||
        !send_slot(&key, "name", name, &slot, err))
        return false;
    if (args_has(args, "remember"))
        new_key_remember(&key, settings);
    return print_outcome(args, slot, err, "Added key slot %lld.",
                         (long long)json_get_integer(slot, "id"));
}

#define AFTER_A_LEAK "If the old one leaked, also run `chit key rotate data`."

static bool run_remove(struct args *args, struct err *err)
{
    const struct settings *settings;
    json_auto_t *slot = NULL;

    if (!cli_settings(&settings, err) || !check_name(args->operands[0], "a key slot", err) ||
        !broker_call("DELETE", NULL, &slot, err, "/v1/keys/%s", args->operands[0]))
        return false;
    print_warning(slot);
    replace_stale_key(settings, NULL);
    return print_outcome(args, slot, err, "Removed key slot %lld. " AFTER_A_LEAK,
                         (long long)json_get_integer(slot, "id"));
}

/* The slot that was named, or else the one in use. */
static bool choose_slot(const char *named, struct buf *out, struct err *err)
{
    json_auto_t *slots = NULL;

    if ((named && !check_name(named, "a key slot", err)) ||
        !broker_call("GET", NULL, &slots, err, "/v1/keys"))
        return false;
    if (named)
        buf_add_text(out, named);
    for (size_t i = 0; !named && i < json_array_size(slots); i++)
        if (json_get_bool(json_array_get(slots, i), "in_use"))
            buf_add_json(out, json_object_get(json_array_get(slots, i), "id"));
    return buf_check(out, err) &&
           (out->len || err_set(err, ERR_USAGE, "name one that `chit key list` shows",
                                "the slot that unsealed the broker was removed"));
}

static bool rotate_slot(struct args *args, struct err *err)
{
    const struct settings *settings;
    AUTO(new_key) key = {0};
    AUTO(buf) which = {0};
    json_auto_t *slot = NULL;

    if (!cli_settings(&settings, err) || !new_key_from_flags(args, &key, err) ||
        !choose_slot(args->operands[1], &which, err) ||
        !send_slot(&key, "replaces", which.data, &slot, err))
        return false;
    print_warning(slot);
    replace_stale_key(settings, &key);
    return print_outcome(args, slot, err, "Replaced key slot %s with slot %lld. " AFTER_A_LEAK,
                         which.data, (long long)json_get_integer(slot, "id"));
}

static bool run_rotate(struct args *args, struct err *err)
{
    const char *key = args->operand_count ? args->operands[0] : "data";
    json_auto_t *reply = NULL;

    if (text_equal(key, "slot"))
        return rotate_slot(args, err);
    if (!text_equal(key, "data") && !text_equal(key, "signing"))
        return err_set(err, ERR_USAGE, "say data, signing or slot", "'%.64s' is not a key", key);
    if (args->operand_count > 1 || args_has(args, "key-file") || args_has(args, "passphrase-file"))
        return err_set(err, ERR_USAGE, "to change a passphrase or key file: chit key rotate slot",
                       "the %s key takes no slot and no file; chit makes it at random", key);
    json_auto_t *body = json_pack("{s:s}", "key", key);
    if (!body)
        return err_no_memory(err);
    if (!broker_call("POST", body, &reply, err, "/v1/keys/rotate"))
        return false;
    print_warning(reply);
    if (text_equal(key, "data"))
        return print_outcome(args, reply, err,
                             "Rotated the data key. Every slot opens the new one.");
    return print_outcome(args, reply, err, "Rotated the signing key. The new public key is %s",
                         json_get_string(reply, "public_key"));
}

#define NEW_KEY_FLAGS                                                                              \
    {"key-file", "FILE", "the new slot's key file, which is created if it is missing"},            \
    {                                                                                              \
        "passphrase-file", "FILE", "a file with the new slot's passphrase"                         \
    }

static const struct flag add_flags[] = {
    NEW_KEY_FLAGS,
    {"name", "NAME", "a name for the slot"},
    {"remember", NULL, "unseal with this file from now on: name it in config.json"},
    {NULL},
};

static const struct flag rotate_flags[] = {NEW_KEY_FLAGS, {NULL}};

const struct command key_commands[] = {
    {.name = "key list",
     .summary = "List the key slots that open the vault",
     .prints_data = true,
     .run = run_list},
    {.name = "key add",
     .summary = "Add a passphrase or a key file that opens the vault",
     .details = "Without a file it asks twice for a passphrase on the terminal.",
     .flags = add_flags,
     .prints_data = true,
     .run = run_add},
    {.name = "key remove",
     .operands = "SLOT",
     .min_operands = 1,
     .max_operands = 1,
     .summary = "Remove a key slot, by id or name",
     .details = "The last slot cannot be removed. Earlier backups still open with the slot.",
     .prints_data = true,
     .run = run_remove},
    {.name = "key rotate",
     .operands = "[data | signing | slot [SLOT]]",
     .max_operands = 2,
     .summary = "Replace the data key, the signing key or a slot's key",
     .details = "data, the default, encrypts the vault under a new key that every slot opens. "
                "signing announces a new signing key in a record that the old one signs. slot "
                "gives a slot, by default the one in use, a new passphrase or key file.\n\n"
                "Each is one transaction, and running tasks go on undisturbed.",
     .flags = rotate_flags,
     .prints_data = true,
     .run = run_rotate},
    {NULL},
};
