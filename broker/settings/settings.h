/* Where the broker's state lives, and what config.json says. */
#pragma once

#include "store/store.h"

#include <sys/types.h>

/* The system service's directories, as deploy/systemd names them. */
#define SYSTEM_STATE_DIR "/var/lib/chit/state"
#define SYSTEM_RUNTIME_DIR "/var/lib/chit/run"

enum broker_kind {
    BROKER_OWN,     /* the one whose store is in the caller's home */
    BROKER_SYSTEM,  /* the system service's */
    BROKER_FOREIGN, /* another user's, of which only CHIT_RUNTIME_DIR is known */
};

struct settings {
    enum broker_kind kind;
    /* For messages: "the system broker (/var/lib/chit/state)", "the broker of /home/...". */
    char *name;
    /* CHIT_HOME or its default. It holds the caller's profiles and layers, whichever the broker. */
    char *home;
    /* The broker's: absolute paths, which need not exist. `state_dir` holds `database` and
     * config.json. Both are empty for a foreign broker. */
    char *state_dir, *database, *runtime_dir, *admin_socket;
    /* Only CHIT_RUNTIME_DIR was set, so a broker that answers there may have another store. */
    bool store_is_assumed;
    /* config.json once checked, or an empty object. Its file names, which may start with "~/" or
     * be relative to its directory, are made absolute. */
    json_t *config;
};

/* Chooses the broker that every command uses, by the first of these:
 *
 *   CHIT_HOME is set                      the broker of that directory
 *   CHIT_RUNTIME_DIR is set               the broker that listens there
 *   the default home holds a store        the caller's own
 *   the system service has been set up    the system's
 *   otherwise                             the caller's own, which `chit init` has yet to make
 *
 * A caller that may not enter the state directory, such as a launcher, gets an empty `config`. */
MUST_USE bool settings_load(struct settings *out, struct err *err);
/* From now on, settings_load calls `notice` if the caller could expect another broker than the one
 * that it chose: CHIT_HOME is not set, and there is more than the caller's own. */
void settings_on_choice(void (*notice)(const struct settings *settings));
/* For making a store: the broker of CHIT_HOME or its default, even if commands use another. */
MUST_USE bool settings_load_own(struct settings *out, struct err *err);
/* The system broker, whatever the variables say. */
MUST_USE bool settings_load_system(struct settings *out, struct err *err);
/* Whether this machine has a system broker, running or not. */
bool settings_system_exists(void);
/* Whether this machine was booted with systemd. */
bool settings_systemd_runs(void);
/* Fails with ERR_UNAVAILABLE, and says who can, if the broker is not the caller's to start: a
 * foreign one never, and the system's only for its own user or where no systemd runs. When it
 * passes, `home` is `state_dir`. */
MUST_USE bool settings_check_startable(const struct settings *settings, struct err *err);
void settings_drop(struct settings *settings);

/* Creates the state directory with mode 0700, or closes an existing one of ours to other users. */
MUST_USE bool settings_make_home(const struct settings *settings, struct err *err);
/* Makes config.json name this absolute path of a key file or passphrase file, or none for NULL, and
 * keeps its other settings. */
MUST_USE bool settings_remember_unseal(const struct settings *settings, enum slot_kind kind,
                                       const char *path, struct err *err);

/* The argument of upstream_open, with the contents of `ca_file`. */
MUST_USE bool settings_upstream(const struct settings *settings, json_t **out, struct err *err);

/* Where a user keeps the key of their own broker as an encrypted credential, from malloc. It need
 * not exist. NULL for another kind of broker. */
char *settings_user_credential(const struct settings *settings);

/* `path` from malloc, after the working directory if it is relative. */
MUST_USE bool path_absolute(const char *path, char **out, struct err *err);
