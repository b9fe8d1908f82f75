/* Where the broker's state lives, what config.json says, and how the vault is unsealed. */
#pragma once

#include "store/store.h"

#include <sys/types.h>

struct settings {
    /* Absolute paths; they need not exist. */
    char *home, *runtime_dir, *database, *admin_socket;
    /* config.json once checked, or an empty object. Its file names, which may start with "~/" or
     * be relative to the home, are made absolute. */
    json_t *config;
};

/* From CHIT_HOME, CHIT_RUNTIME_DIR and their defaults. A caller that may not enter the home, such
 * as a launcher of a system service, gets an empty `config`. */
MUST_USE bool settings_load(struct settings *out, struct err *err);
void settings_drop(struct settings *settings);
/* Checks a document as config.json; schemas/settings.schema.json describes it. */
MUST_USE bool settings_check(const json_t *config, struct err *err);

/* Creates the home with mode 0700, or closes an existing one of ours to other users. */
MUST_USE bool settings_make_home(const struct settings *settings, struct err *err);
/* Makes config.json name this absolute path of a key file or passphrase file, or none for NULL, and
 * keeps its other settings. */
MUST_USE bool settings_remember_unseal(const struct settings *settings, enum slot_kind kind,
                                       const char *path, struct err *err);

/* The argument of upstream_open, with the contents of `ca_file`. */
MUST_USE bool settings_upstream(const struct settings *settings, json_t **out, struct err *err);

/* Reads what unseals the vault into `bytes`, which *out then borrows: `key_file` or
 * `passphrase_file` of the settings, else the systemd credential `chit-key`, else a passphrase
 * asked for on the terminal. */
MUST_USE bool settings_unseal(const struct settings *settings, struct buf *bytes,
                              struct unseal *out, struct err *err);

/* The file that settings_unseal would read, from malloc; NULL if it would ask. */
MUST_USE bool settings_unseal_file(const struct settings *settings, enum slot_kind *kind,
                                   char **path, struct err *err);
/* Appends a key file's bytes, or a passphrase file's text without its BOM and its line end. */
MUST_USE bool unseal_read(enum slot_kind kind, const char *path, struct buf *out, struct err *err);

/* Asks on the terminal, without echo, and appends the line. With no terminal it is ERR_USAGE, and
 * the caller should replace the hint. */
MUST_USE bool prompt_passphrase(const char *prompt, struct buf *out, struct err *err);

/* `path` from malloc, after the working directory if it is relative. */
MUST_USE bool path_absolute(const char *path, char **out, struct err *err);

/* The path of chit-keeper, chit-gateway or chit-shim: beside this program, or where it installs. */
MUST_USE bool settings_find_program(const char *name, char **out, struct err *err);
/* The path of a file in share/chit, in an installed tree or a build directory. */
MUST_USE bool settings_find_data(const char *name, char **out, struct err *err);
