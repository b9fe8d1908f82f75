/* Where the broker's state lives, what config.json says, and how the vault is unsealed. */
#pragma once

#include "store/store.h"

#include <sys/types.h>

struct settings {
    /* Absolute paths; they need not exist. */
    char *home, *runtime_dir, *database, *admin_socket;
    /* config.json once checked, or an empty object. Relative file names are made absolute. */
    json_t *config;
};

/* From CHIT_HOME, CHIT_RUNTIME_DIR and their defaults. A caller that may not enter the home, such
 * as a launcher of a system service, gets an empty `config`. */
MUST_USE bool settings_load(struct settings *out, struct err *err);
void settings_drop(struct settings *settings);
/* Checks a document as config.json; schemas/settings.schema.json describes it. */
MUST_USE bool settings_check(const json_t *config, struct err *err);

/* The argument of upstream_open, with the contents of `ca_file`. */
MUST_USE bool settings_upstream(const struct settings *settings, json_t **out, struct err *err);

/* Reads what unseals the vault into `bytes`, which *out then borrows: `key_file` or
 * `passphrase_file` of the settings, else the systemd credential `chit-key`, else a passphrase
 * asked for on the terminal. */
MUST_USE bool settings_unseal(const struct settings *settings, struct buf *bytes,
                              struct unseal *out, struct err *err);

/* The path of chit-keeper, chit-gateway or chit-shim: beside this program, or where it installs. */
MUST_USE bool settings_find_program(const char *name, char **out, struct err *err);
