/* chit init */
#include "broker/cli/cli.h"
#include "broker/cli/print.h"
#include "broker/cli/service_key.h"
#include "broker/settings/unseal.h"

#include <unistd.h>

/* store_create checks too, but only after the passphrase has been typed. */
static bool check_no_store(const struct settings *settings, struct err *err)
{
    return access(settings->database, F_OK) != 0 ||
           err_set(err, ERR_CONFLICT,
                   "use it, add a key with `chit key add`, or set CHIT_HOME to another directory",
                   "a store already exists in %s", settings->state_dir);
}

static bool create_store(const struct settings *settings, struct new_key *key, struct err *err)
{
    const struct unseal unseal = new_key_unseal(key);
    const bool made =
        settings_make_home(settings, err) && store_create(settings->database, &unseal, err);
    const bool created = key->created;

    /* Even a failure may come after the store has its name, and then it needs its key. */
    key->created &= !made && access(settings->database, F_OK) != 0;
    if (!made)
        return false;
    print_message("Created a store in %s.", settings->state_dir);
    if (created)
        print_message("Created the key file %s. Keep a copy: nothing else opens the store.",
                      key->path);
    return true;
}

static bool init_system(struct new_key *key, struct err *err)
{
    AUTO(settings) settings = {0};
    struct service_key service = {0};

    if (!service_key_of_system(&settings, &service, err) || !check_no_store(&settings, err) ||
        !service_key_prepare(&service, key, err) || !create_store(&settings, key, err) ||
        !service_key_settle(&service, &settings, true, err))
        return false;
    print_message("Next: systemctl enable --now chit && chit key add --name recovery\n"
                  "The credential opens only on this machine, so a backup needs that passphrase.");
    return true;
}

static bool init_own(struct new_key *key, struct err *err)
{
    AUTO(settings) settings = {0};

    if (!settings_load_own(&settings, err) || !check_no_store(&settings, err))
        return false;
    if (!key->path)
        key->path = settings_unseal_file(&settings, &key->kind);
    if (!new_key_obtain(key, err) || !create_store(&settings, key, err))
        return false;
    new_key_remember(key, &settings);
    if (settings.kind == BROKER_OWN && settings_system_exists())
        print_message("Your commands use this store, and the system broker only with "
                      "CHIT_RUNTIME_DIR=" SYSTEM_RUNTIME_DIR ".");
    print_message("Next: chit secret add NAME --origin URL < token");
    return true;
}

static bool run_init(struct args *args, struct err *err)
{
    AUTO(new_key) key = {0};

    return new_key_from_flags(args, &key, err) &&
           (args_has(args, "system") ? init_system(&key, err) : init_own(&key, err));
}

static const struct flag init_flags[] = {
    {"key-file", "FILE", "seal the vault with this key file, which is created if it is missing"},
    {"passphrase-file", "FILE", "seal the vault with the passphrase in this file"},
    {"system", NULL, "as root: make the system service's store, and its systemd credential"},
    {NULL},
};

const struct command init_commands[] = {
    {.name = "init",
     .summary = "Create the store",
     .details =
         "Creates the encrypted store in CHIT_HOME, and never overwrites one. Without a flag "
         "it uses the file that config.json names, or else asks twice for a passphrase on "
         "the terminal.\n\n"
         "The path of a key file or passphrase file is remembered in config.json, so that "
         "later commands can start the broker unaided.",
     .flags = init_flags,
     .run = run_init},
    {NULL},
};
