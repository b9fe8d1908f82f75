/* Choosing the broker, and reading and updating config.json. */
#include "broker/settings/settings.h"

#include "base/document.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "broker/settings/check.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CA_FILE_MAX = 1 << 20, PASSWD_ENTRY_MAX = 16 << 10 };

static void (*choice_notice)(const struct settings *settings);

void settings_drop(struct settings *settings)
{
    free(settings->name);
    free(settings->home);
    free(settings->state_dir);
    free(settings->runtime_dir);
    free(settings->database);
    free(settings->admin_socket);
    json_decref(settings->config);
    *settings = (struct settings){0};
}

bool path_absolute(const char *path, char **out, struct err *err)
{
    AUTO_FREE char *cwd = *path == '/' ? NULL : getcwd(NULL, 0);
    AUTO(buf) clean = {0};
    struct reader part;

    if (*path != '/' && !cwd)
        return err_errno(err, "cannot find the working directory");
    AUTO_FREE char *whole = text_format("%s/%s", cwd ? cwd : "", path);
    /* ".." stays, because it depends on links. */
    for (struct reader in = reader_of_text(whole); reader_field(&in, '/', &part);)
        if (part.left && !reader_is(part, "."))
            buf_printf(&clean, "/%.*s", (int)part.left, part.at);
    if (!clean.len)
        buf_add_char(&clean, '/');
    *out = buf_take(&clean);
    return true;
}

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static bool in_user_home(const char *name, char **out, struct err *err)
{
    const char *home = variable("HOME");
    struct passwd entry, *user = NULL;
    char room[PASSWD_ENTRY_MAX];

    if (!home)
        (void)getpwuid_r(geteuid(), &entry, room, sizeof room, &user);
    if (!home && !user)
        return err_set(err, ERR_NOT_FOUND, "set HOME or CHIT_HOME",
                       "cannot find the home directory of user %u", geteuid());
    *out = text_format("%s/%s", home ? home : user->pw_dir, name);
    return true;
}

/* No shell expands "~/" in config.json, a unit file or a quoted variable. */
static bool resolve(const char *path, const char *base, char **out, struct err *err)
{
    AUTO_FREE char *whole = NULL;

    if (text_starts(path, "~/") && !in_user_home(path + 2, &whole, err))
        return false;
    if (!whole && base && *path != '/')
        whole = text_format("%s/%s", base, path);
    return path_absolute(whole ? whole : path, out, err);
}

static bool find_home(char **out, struct err *err)
{
    const char *home = variable("CHIT_HOME"), *state = variable("XDG_STATE_HOME");

    if (home)
        return resolve(home, NULL, out, err);
    if (text_starts(state, "/"))
        return resolve("chit", state, out, err);
    return resolve("~/.local/state/chit", NULL, out, err);
}

static bool is_hidden_from_us(const char *home)
{
    struct stat info;

    return stat(home, &info) < 0 || info.st_uid != geteuid();
}

/* Gives the checked document, with its file names as they are written. */
static bool read_config(const char *home, json_t **out, struct err *err)
{
    AUTO_FREE char *path = text_format("%s/config.json", home);
    json_auto_t *config = NULL;
    struct stat info;

    if (access(path, R_OK) < 0) {
        int cause = errno;
        bool absent = (cause == ENOENT || cause == ENOTDIR) && lstat(path, &info) < 0;
        if (absent || (cause == EACCES && is_hidden_from_us(home))) {
            *out = json_object();
            return true;
        }
    }
    if (!document_load(path, &config, err))
        return false;
    if (!settings_check(config, err))
        return err_prefix(err, "%s", path);
    *out = MOVE(config);
    return true;
}

static bool set_path(json_t *config, const char *key, const char *path, struct err *err)
{
    return json_object_set_new(config, key, json_string(path)) == 0 ||
           err_set(err, ERR_MALFORMED, "move it to a path in UTF-8", "%s: the path %s is not UTF-8",
                   key, path);
}

static bool resolve_files(const struct settings *settings, struct err *err)
{
    static const char *const keys[] = {"key_file", "passphrase_file", "ca_file"};

    for (size_t i = 0; i < COUNT(keys); i++) {
        const char *written = json_get_string(settings->config, keys[i]);
        AUTO_FREE char *path = NULL;

        if (written && (!resolve(written, settings->state_dir, &path, err) ||
                        !set_path(settings->config, keys[i], path, err)))
            return false;
    }
    return true;
}

static bool is_same_dir(const char *a, const char *b)
{
    return text_equal(a, b) || file_is_same(a, b);
}

static bool belongs_to_another(const char *path)
{
    struct stat info;

    return stat(path, &info) == 0 && info.st_uid != geteuid();
}

/* The directories prove nothing, since the package makes them on every machine. Only root can see
 * the store, so other users look for the tasks' directory or for an enabled unit. */
bool settings_system_exists(void)
{
    return access(SYSTEM_STATE_DIR "/" STORE_FILE, F_OK) == 0 ||
           access(SYSTEM_RUNTIME_DIR "/tasks", F_OK) == 0 ||
           access("/etc/systemd/system/multi-user.target.wants/chit.service", F_OK) == 0;
}

bool settings_systemd_runs(void)
{
    return access("/run/systemd/system", F_OK) == 0;
}

static enum broker_kind choose_kind(const char *home, const char *runtime_dir)
{
    AUTO_FREE char *store = text_format("%s/" STORE_FILE, home);

    if (variable("CHIT_HOME"))
        return is_same_dir(home, SYSTEM_STATE_DIR) ? BROKER_SYSTEM : BROKER_OWN;
    if (!runtime_dir)
        return access(store, F_OK) < 0 && settings_system_exists() ? BROKER_SYSTEM : BROKER_OWN;
    if (is_same_dir(runtime_dir, SYSTEM_RUNTIME_DIR))
        return BROKER_SYSTEM;
    return belongs_to_another(runtime_dir) ? BROKER_FOREIGN : BROKER_OWN;
}

/* Sets `home`, and `runtime_dir` if its variable is set. */
static bool read_variables(struct settings *found, struct err *err)
{
    const char *runtime = variable("CHIT_RUNTIME_DIR");

    return find_home(&found->home, err) &&
           (!runtime || resolve(runtime, NULL, &found->runtime_dir, err));
}

static bool place_broker(struct settings *found, struct err *err)
{
    const bool is_system = found->kind == BROKER_SYSTEM, is_foreign = found->kind == BROKER_FOREIGN;

    if (is_system && !is_hidden_from_us(SYSTEM_STATE_DIR)) {
        free(found->home);
        found->home = xstrdup(SYSTEM_STATE_DIR);
    }
    found->state_dir = xstrdup(is_system ? SYSTEM_STATE_DIR : is_foreign ? "" : found->home);
    if (!found->runtime_dir &&
        !resolve(is_system ? SYSTEM_RUNTIME_DIR : "run", found->home, &found->runtime_dir, err))
        return false;
    found->database = is_foreign ? xstrdup("") : text_format("%s/" STORE_FILE, found->state_dir);
    found->name = is_system ? xstrdup("the system broker (" SYSTEM_STATE_DIR ")")
                  : is_foreign || found->store_is_assumed
                      ? text_format("the broker on %s", found->runtime_dir)
                      : text_format("the broker of %s", found->home);
    found->admin_socket = text_format("%s/admin.sock", found->runtime_dir);
    return true;
}

/* Fills in what follows from the kind, and moves the result to *out. */
static bool complete(struct settings *found, struct settings *out, struct err *err)
{
    if (!place_broker(found, err))
        return false;
    if (found->kind == BROKER_FOREIGN)
        found->config = json_object();
    else if (!read_config(found->state_dir, &found->config, err) || !resolve_files(found, err))
        return false;
    *out = *found;
    *found = (struct settings){0};
    return true;
}

void settings_on_choice(void (*notice)(const struct settings *settings))
{
    choice_notice = notice;
}

bool settings_load(struct settings *out, struct err *err)
{
    const bool has_home = variable("CHIT_HOME");
    AUTO(settings) found = {0};

    if (!read_variables(&found, err))
        return false;
    found.kind = choose_kind(found.home, found.runtime_dir);
    found.store_is_assumed = found.kind == BROKER_OWN && found.runtime_dir && !has_home;
    if (!complete(&found, out, err))
        return false;
    if (choice_notice && !has_home && (out->kind != BROKER_OWN || settings_system_exists()))
        choice_notice(out);
    return true;
}

bool settings_load_own(struct settings *out, struct err *err)
{
    AUTO(settings) found = {0};

    if (!read_variables(&found, err))
        return false;
    found.kind = is_same_dir(found.home, SYSTEM_STATE_DIR) ? BROKER_SYSTEM : BROKER_OWN;
    return complete(&found, out, err);
}

bool settings_load_system(struct settings *out, struct err *err)
{
    AUTO(settings) found = {.kind = BROKER_SYSTEM};

    return find_home(&found.home, err) && complete(&found, out, err);
}

bool settings_check_startable(const struct settings *settings, struct err *err)
{
    if (settings->kind == BROKER_FOREIGN)
        return err_set(
            err, ERR_UNAVAILABLE,
            "ask its owner to start it, or unset CHIT_RUNTIME_DIR for a broker of your own",
            "%s belongs to another user, and is not running", settings->name);
    /* A container names the directory, and may reach its volume only through a group. */
    const bool by_hand =
        is_same_dir(settings->home, settings->state_dir) && !settings_systemd_runs();
    if (settings->kind == BROKER_SYSTEM && is_hidden_from_us(settings->state_dir) && !by_hand)
        return err_set(err, ERR_UNAVAILABLE,
                       "start it with `sudo systemctl start chit`, or make a broker of your own "
                       "with `chit init`",
                       "%s is not running", settings->name);
    return true;
}

char *settings_user_credential(const struct settings *settings)
{
    const char *config = variable("XDG_CONFIG_HOME");
    char *path = NULL;

    if (settings->kind != BROKER_OWN)
        return NULL;
    if (text_starts(config, "/"))
        return text_format("%s/chit/key.cred", config);
    return in_user_home(".config/chit/key.cred", &path, IGNORE_ERR) ? path : NULL;
}

bool settings_make_home(const struct settings *settings, struct err *err)
{
    const char *home = settings->state_dir;
    struct stat info;

    if (!dir_make(home, 0700, err))
        return false;
    if (stat(home, &info) < 0)
        return err_errno(err, "cannot open %s", home);
    if (!S_ISDIR(info.st_mode) || info.st_mode & S_ISVTX)
        return err_set(err, ERR_CONFLICT, "set CHIT_HOME to a directory for chit alone", "%s is %s",
                       home, S_ISDIR(info.st_mode) ? "a shared directory" : "not a directory");
    return info.st_uid != geteuid() || !(info.st_mode & 077) || chmod(home, 0700) == 0 ||
           err_errno(err, "cannot set the mode of %s", home);
}

/* Keeps the mode and the owner, and writes through a link. A new file is the home's owner's. */
static bool replace_file(const char *home, const char *name, const char *text, struct err *err)
{
    AUTO_FREE char *real = realpath(name, NULL);
    const char *path = real ? real : name;
    AUTO_FREE char *next = text_format("%s.new-%d", path, (int)getpid());
    struct stat old;

    bool exists = stat(path, &old) == 0;
    if (!exists && stat(home, &old) < 0)
        return err_errno(err, "cannot open %s", home);
    if (!file_create(next, exists ? old.st_mode & 0777 : 0600, text, strlen(text), err))
        return false;
    (void)!lchown(next, old.st_uid, old.st_gid); /* only root may, and only root needs to */
    if (file_sync(next, err) &&
        (rename(next, path) == 0 || err_errno(err, "cannot replace %s", path)))
        return file_sync(path, err);
    (void)unlink(next);
    return false;
}

bool settings_remember_unseal(const struct settings *settings, enum slot_kind kind,
                              const char *path, struct err *err)
{
    const char *key = kind == SLOT_KEY_FILE ? "key_file" : "passphrase_file";
    AUTO_FREE char *file = text_format("%s/config.json", settings->state_dir);
    json_auto_t *config = NULL;

    if (text_equal(path, json_get_string(settings->config, key)))
        return true;
    if (!read_config(settings->state_dir, &config, err))
        return false;
    (void)json_object_del(config, "key_file");
    (void)json_object_del(config, "passphrase_file");
    if (path && !set_path(config, key, path, err))
        return false;
    AUTO_FREE char *dump = allocated(json_dumps(config, JSON_INDENT(2)));
    AUTO_FREE char *text = text_format("%s\n", dump);
    return replace_file(settings->state_dir, file, text, err);
}

static bool add_ca_pem(json_t *upstream, const char *path, struct err *err)
{
    AUTO(buf) bytes = {0};
    AUTO(buf) text = {0};

    if (!file_read(path, CA_FILE_MAX, &bytes, err))
        return err_prefix(err, "ca_file");
    /* The comments between certificates may be in any encoding. */
    const struct buf *pem = document_decode(buf_reader(&bytes), &text, err) ? &text : &bytes;
    if (!memmem(buf_text(pem), pem->len, "-----BEGIN ", strlen("-----BEGIN ")))
        return err_set(err, ERR_MALFORMED,
                       "convert a DER file with `openssl x509 -inform der -in FILE`",
                       "ca_file: %s holds no certificate in PEM form", path);
    json_object_set_new(upstream, "ca_pem", json_bytes(buf_reader(pem)));
    return true;
}

bool settings_upstream(const struct settings *settings, json_t **out, struct err *err)
{
    const json_t *config = settings->config;
    const char *ca_file = json_get_string(config, "ca_file");
    json_auto_t *upstream = json_pack(
        "{s:O*, s:O*, s:O*}", "connect_to", json_object_get(config, "connect_to"), "proxy",
        json_object_get(config, "proxy"), "no_proxy", json_object_get(config, "no_proxy"));

    if (ca_file && !add_ca_pem(upstream, ca_file, err))
        return false;
    *out = MOVE(upstream);
    return true;
}
