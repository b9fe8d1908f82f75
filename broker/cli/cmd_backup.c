/* chit backup and chit restore */
#include "base/text.h"
#include "broker/audit/verify.h"
#include "broker/cli/admin_client.h"
#include "broker/cli/cli.h"
#include "broker/cli/print.h"
#include "broker/cli/service_key.h"
#include "broker/cli/which_broker.h"
#include "store/backup.h"
#include "store/slots.h"

#include <unistd.h>

static bool check_file_name(const char *file, struct err *err)
{
    return (*file && !text_equal(file, "-")) ||
           err_set(err, ERR_USAGE, "name a file", "a backup is a database, and cannot be piped");
}

static void warn_if_bound_to_machine(const struct settings *settings, const char *file)
{
    AUTO(store) *backup = NULL;
    json_auto_t *slots = NULL;

    if (is_system_unit(settings) && !remembered_key(settings) &&
        store_open_reader(file, &backup, IGNORE_ERR) && store_slots(backup, &slots, IGNORE_ERR) &&
        json_array_size(slots) == 1)
        print_message("Warning: its only key is the service's, which no other machine can decrypt. "
                      "Run `chit key add --name recovery`, and back up again.");
}

static bool run_backup(struct args *args, struct err *err)
{
    const char *file = args->operands[0];
    bool force = args_has(args, "force");
    const struct settings *settings;
    json_auto_t *summary = NULL;

    if (!check_file_name(file, err) || !cli_settings(&settings, err) ||
        !check_knows_store(settings, err) ||
        !store_backup_check(settings->database, file, force, err))
        return false;
    /* A broker that cannot record, as on a full disk, is no reason to go without a backup. */
    if (broker_is_running() && !broker_call("POST", NULL, NULL, err, "/v1/backup"))
        print_message("Warning: the backup is not recorded: %s.", err->message);
    if (!store_backup(settings->database, file, force, &summary, err))
        return false;
    if (!audit_verify_database(file, err))
        return err_prefix(err, "%s was written, but does not verify", file);
    warn_if_bound_to_machine(settings, file);
    json_object_set_new(summary, "file", json_text(file));
    return print_outcome(args, summary, err,
                         "Wrote and verified %s, up to record %lld. It holds neither the key nor "
                         "config.json.",
                         file, (long long)json_get_integer(summary, "records"));
}

/* The broker that other commands use, unless its store is not the caller's to write. Only the
 * system service gets a `service`. */
static bool find_target(const struct args *args, struct settings *settings,
                        struct service_key *service, struct err *err)
{
    if (args_has(args, "system"))
        return service_key_of_system(settings, service, err);
    if (!settings_load(settings, err))
        return false;
    if (settings->kind == BROKER_SYSTEM && access(settings->state_dir, W_OK) == 0) {
        *service = service_key_find(settings);
        return true;
    }
    if (settings->kind == BROKER_OWN)
        return true;
    settings_drop(settings);
    if (!settings_load_own(settings, err))
        return false;
    print_message("Only its owner can restore that one, so this is for %s.", settings->name);
    return true;
}

static bool restore(const struct args *args, const struct settings *settings,
                    const struct service_key *service, struct new_key *key, json_t **out,
                    struct err *err)
{
    const char *file = args->operands[0], *database = settings->database;
    bool force = args_has(args, "force");

    if (access(file, R_OK) != 0)
        return err_errno(err, "cannot read %s", file);
    /* The head and the rows are checked with the key, which can name a row that was edited. */
    if (!store_restore_check(database, force, err) || !audit_verify_records(file, err) ||
        !existing_key_read(service, settings, file, key,
                           "give the backup's key with --key-file or --passphrase-file", err) ||
        !settings_make_home(settings, err))
        return false;
    const struct unseal unseal = new_key_unseal(key);
    return store_restore(file, database, &unseal, force, out, err);
}

static bool run_restore(struct args *args, struct err *err)
{
    AUTO(settings) settings = {0};
    struct service_key service = {0};
    AUTO(new_key) key = {0};
    json_auto_t *summary = NULL;

    if (!check_file_name(args->operands[0], err) || !find_target(args, &settings, &service, err) ||
        !new_key_from_flags(args, &key, err))
        return false;
    if (!restore(args, &settings, &service, &key, &summary, err))
        return err->code == ERR_DAMAGED && err_hint(err, "try another backup; nothing was changed");
    const char *replaced = json_get_string(summary, "replaced");
    if (replaced)
        print_message("The previous store is now %s.", replaced);
    if (!service.path)
        new_key_remember(&key, &settings);
    else if (!service_key_enroll(&service, &settings, &key, err))
        return err_prefix(err, "the store was restored, but the service has no key to it") ||
               err_hint(err, "once that is mended, run `chit key enroll`");
    return print_outcome(args, summary, err,
                         "Restored %s as broker %s in %s, without its tasks and leases.",
                         json_get_string(summary, "previous_broker"),
                         json_get_string(summary, "broker"), settings.state_dir);
}

static const struct flag backup_flags[] = {
    {"force", NULL, "replace FILE if it exists"},
    {NULL},
};

static const struct flag restore_flags[] = {
    {"key-file", "FILE", "the key file that opens the backup"},
    {"passphrase-file", "FILE", "a file with the passphrase that opens the backup"},
    {"force", NULL, "set an existing store aside, under another name"},
    {"system", NULL, "as root: restore the system service, and give it a credential if need be"},
    {NULL},
};

const struct command backup_commands[] = {
    {.name = "backup",
     .operands = "FILE",
     .summary = "Copy the store into one file, also while the broker runs",
     .details =
         "The copy stays encrypted, and opens with the key slots of this moment. The command "
         "needs no key, but must run as the broker's user or as root.",
     .flags = backup_flags,
     .prints_data = true,
     .run = run_backup},
    {.name = "restore",
     .operands = "FILE",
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
