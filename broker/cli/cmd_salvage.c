/* chit salvage: the way out that `chit doctor` names for a damaged store. */
#include "base/text.h"
#include "broker/cli/admin_client.h"
#include "broker/cli/audit_cli.h"
#include "broker/cli/print.h"
#include "broker/cli/service_key.h"
#include "broker/cli/which_broker.h"
#include "store/backup.h"
#include "store/damage.h"
#include "store/newest.h"
#include "store/salvage.h"

#include <inttypes.h>
#include <unistd.h>

static void explain_loss(const char *kind, const char *name)
{
    if (text_equal(kind, "secret"))
        print_message("Lost: the secret %s. Add it again with `chit secret add`.", name);
    else if (text_equal(kind, "template"))
        print_message("Lost: the template %s. Apply it again with `chit template apply`.", name);
    else if (text_equal(kind, "credential"))
        print_message("Lost: the upstream credential %s, which chit can no longer revoke. Its "
                      "records say where it was minted.",
                      name);
    else if (text_equal(kind, "key"))
        print_message("Lost: the signing key. Give auditors the new one, from `chit audit key`.");
    else if (text_equal(kind, "slot"))
        print_message("Key slot %s still opens the store, but stops `chit key rotate data`. Renew "
                      "it with `chit key rotate slot %s`.",
                      name, name);
    else
        print_message("Lost: a vault row whose name is damaged too: %s %s.", kind, name);
}

static void explain(const json_t *summary)
{
    const json_t *lost = json_object_get(summary, "lost");
    const char *records = json_get_string(summary, "records_file");

    print_message("The damaged store is now %s.", json_get_string(summary, "replaced"));
    for (size_t i = 0; i < json_array_size(lost); i++)
        explain_loss(json_get_string(json_array_get(lost, i), "kind"),
                     json_get_string(json_array_get(lost, i), "name"));
    if (json_get_bool(summary, "lost_unnamed"))
        print_message("More may be lost: check `chit secret list` and `chit template list`.");
    if (!json_get_bool(summary, "confirmed"))
        print_message("Nothing shows that the secrets and templates are all there, and the newest. "
                      "Check `chit secret list` and `chit template list` before you start a task.");
    if (records)
        print_message("The audit chain could not be shown to be whole, so a new one begins. Read "
                      "the %" PRId64 " records that were saved with: chit audit log --from %s",
                      json_get_integer(summary, "records"), records);
}

static bool is_all_saved(const json_t *summary)
{
    return json_get_bool(summary, "confirmed") &&
           !json_array_size(json_object_get(summary, "lost")) &&
           !json_get_bool(summary, "lost_unnamed") && !json_get_string(summary, "records_file");
}

static bool say_if_behind(const struct settings *settings)
{
    struct err err;

    if (cli_check_not_behind(settings, &err) || !text_equal(err.hint, BEHIND_HINT))
        return false;
    print_message("Warning: %s. What was changed, revoked or minted since then is not known here.",
                  err.message);
    return true;
}

static bool run_salvage(struct args *args, struct err *err)
{
    const struct settings *settings;
    AUTO(new_key) key = {0};
    json_auto_t *summary = NULL;

    if (!cli_settings(&settings, err) || !check_knows_store(settings, err))
        return false;
    if (access(settings->database, R_OK) < 0)
        return err_errno(err, "cannot read the store %s", settings->database) ||
               err_hint(err, "run this as the broker's user or as root, or check CHIT_HOME");
    if (!store_restore_check(settings->database, true, err) || !new_key_from_flags(args, &key, err))
        return false;
    struct service_key service = {0};
    if (!key.path)
        service = service_key_find(settings);
    if (!existing_key_read(&service, settings, settings->database, &key,
                           "give a key of the store with --key-file or --passphrase-file", err))
        return false;
    const struct unseal unseal = new_key_unseal(&key);
    const bool is_behind = say_if_behind(settings);
    if (!store_salvage(settings->database, &unseal, audit_verify_records, is_behind, &summary, err))
        return err->code == ERR_DAMAGED && !store_can_salvage(settings->database) &&
               err_hint(err, BEYOND_SALVAGE_HINT);
    explain(summary);
    return print_outcome(args, summary, err, "Saved %s as broker %s, without its tasks and leases.",
                         is_all_saved(summary) ? "every secret, template and record" : "the rest",
                         json_get_string(summary, "broker"));
}

const struct command salvage_commands[] = {
    {.name = "salvage",
     .summary = "Make a sound store from what can be read of a damaged one",
     .details = "The key slots, and every secret, template and upstream credential that proves "
                "authentic, are kept; it names those that are lost. Tasks and leases end, and the "
                "broker gets a new id. An audit chain that is whole goes on. Otherwise its records "
                "are written to a file, and a new chain begins. The damaged store is renamed, and "
                "not changed.\n\n"
                "Stop the broker first. Run this as the broker's user or as root.",
     .flags =
         (const struct flag[]){
             {"key-file", "FILE", "a key file that opens the store"},
             {"passphrase-file", "FILE", "a file with a passphrase that opens the store"},
             {0},
         },
     .prints_data = true,
     .run = run_salvage},
    {0},
};
