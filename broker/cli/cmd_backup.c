/* chit backup and chit restore */
#include "base/json.h"
#include "base/text.h"
#include "broker/audit/verify.h"
#include "broker/cli/new_key.h"
#include "store/backup.h"

#include <unistd.h>

static bool check_file_name(const char *file, struct err *err)
{
    return (*file && !text_equal(file, "-")) ||
           err_set(err, ERR_USAGE, "name a file", "a backup is a database, and cannot be piped");
}

static bool run_backup(struct args *args, struct err *err)
{
    const char *file = args->operands[0];
    bool force = args_has(args, "force");
    const struct settings *settings;
    json_auto_t *summary = NULL;

    if (!check_file_name(file, err) || !cli_settings(&settings, err) ||
        !store_backup_check(settings->database, file, force, err))
        return false;
    /* A broker that cannot record, as on a full disk, is no reason to go without a backup. */
    if (broker_is_running() && !broker_call("POST", NULL, NULL, err, "/v1/backup"))
        print_message("Warning: the backup is not recorded: %s.", err->message);
    if (!store_backup(settings->database, file, force, &summary, err))
        return false;
    if (!audit_verify_database(file, err))
        return err_prefix(err, "%s was written, but does not verify", file);
    if (json_object_set_new(summary, "file", json_text(file)) != 0)
        return err_no_memory(err);
    return print_outcome(args, summary, err,
                         "Wrote and verified %s, up to record %lld. It holds neither the key nor "
                         "config.json.",
                         file, (long long)json_get_integer(summary, "records"));
}

static bool read_unseal(const struct settings *settings, struct new_key *key, struct unseal *out,
                        struct err *err)
{
    if (!base_forbid_dumps())
        return err_errno(err, "cannot switch off core dumps");
    if (!key->path)
        return settings_unseal(settings, &key->bytes, out, err) ||
               err_hint(err, "give the backup's key with --key-file or --passphrase-file");
    if (!unseal_read(key->kind, key->path, &key->bytes, err))
        return false;
    *out = (struct unseal){key->kind, reader_of(buf_text(&key->bytes), key->bytes.len)};
    return true;
}

static bool restore(const struct args *args, const struct settings *settings, struct new_key *key,
                    json_t **out, struct err *err)
{
    const char *file = args->operands[0];
    bool force = args_has(args, "force");
    struct unseal unseal;

    if (access(file, R_OK) != 0)
        return err_errno(err, "cannot read %s", file);
    return store_restore_check(settings->database, force, err) &&
           audit_verify_database(file, err) && read_unseal(settings, key, &unseal, err) &&
           settings_make_home(settings, err) &&
           store_restore(file, settings->database, &unseal, force, out, err);
}

static bool run_restore(struct args *args, struct err *err)
{
    const struct settings *settings;
    AUTO(new_key) key = {0};
    json_auto_t *summary = NULL;

    if (!check_file_name(args->operands[0], err) || !cli_settings(&settings, err) ||
        !new_key_from_flags(args, &key, err))
        return false;
    if (!restore(args, settings, &key, &summary, err))
        return err->code == ERR_DAMAGED && err_hint(err, "try another backup; nothing was changed");
    const char *replaced = json_get_string(summary, "replaced");
    if (replaced)
        print_message("The previous store is now %s.", replaced);
    new_key_remember(&key, settings);
    return print_outcome(
        args, summary, err, "Restored %s as broker %s, without its tasks and leases.",
        json_get_string(summary, "previous_broker"), json_get_string(summary, "broker"));
}

static const struct flag backup_flags[] = {
    {"force", NULL, "replace FILE if it exists"},
    {NULL},
};

static const struct flag restore_flags[] = {
    {"key-file", "FILE", "the key file that opens the backup"},
    {"passphrase-file", "FILE", "a file with the passphrase that opens the backup"},
    {"force", NULL, "set an existing store aside, under another name"},
    {NULL},
};

const struct command backup_commands[] = {
    {.name = "backup",
     .operands = "FILE",
     .min_operands = 1,
     .max_operands = 1,
     .summary = "Copy the store into one file, also while the broker runs",
     .details =
         "The copy stays encrypted, and opens with the key slots of this moment. The command "
         "needs no key, but must run as the broker's user or as root.",
     .flags = backup_flags,
     .prints_data = true,
     .run = run_backup},
    {.name = "restore",
     .operands = "FILE",
     .min_operands = 1,
     .max_operands = 1,
     .summary = "Make the store from a backup",
     .details = "Verifies the audit chain and every vault row first. Secrets, templates, the audit "
                "chain and the upstream credentials that await revocation come back; tasks and "
                "leases do not. The broker gets a new id and keeps its signing key.\n\n"
                "Stop the broker first. Run this as the broker's user or as root.",
     .flags = restore_flags,
     .prints_data = true,
     .run = run_restore},
    {NULL},
};
