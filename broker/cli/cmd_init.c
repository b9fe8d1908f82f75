/* chit init */
#include "broker/cli/new_key.h"

#include <unistd.h>

static bool run_init(struct args *args, struct err *err)
{
    AUTO(settings) own = {0};
    const struct settings *settings = &own;
    AUTO(new_key) key = {0};

    if (!settings_load_own(&own, err) || !new_key_from_flags(args, &key, err))
        return false;
    /* store_create checks too, but only after the passphrase has been typed. */
    if (access(settings->database, F_OK) == 0)
        return err_set(
            err, ERR_CONFLICT,
            "use it, add a key with `chit key add`, or set CHIT_HOME to another directory",
            "a store already exists in %s", settings->home);
    if ((!key.path && !settings_unseal_file(settings, &key.kind, &key.path, err)) ||
        !new_key_obtain(&key, err) || !settings_make_home(settings, err))
        return false;
    struct unseal unseal = {key.kind, reader_of(key.bytes.data, key.bytes.len)};
    bool made = store_create(settings->database, &unseal, err);
    bool created = key.created;
    /* Even a failure may come after the store has its name, and then it needs its key. */
    key.created &= !made && access(settings->database, F_OK) != 0;
    if (!made)
        return false;

    print_message("Created a store in %s.", settings->home);
    if (created)
        print_message("Created the key file %s. Keep a copy: nothing else opens the store.",
                      key.path);
    new_key_remember(&key, settings);
    print_message("Next: chit secret add NAME --origin URL < token");
    return true;
}

static const struct flag init_flags[] = {
    {"key-file", "FILE", "seal the vault with this key file, which is created if it is missing"},
    {"passphrase-file", "FILE", "seal the vault with the passphrase in this file"},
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
