/* Finding the state directory and the programs, and reading and updating config.json. */
#include "broker/settings/settings.h"

#include "base/document.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CA_FILE_MAX = 1 << 20, PASSWD_ENTRY_MAX = 16 << 10 };

void settings_drop(struct settings *settings)
{
    free(settings->home);
    free(settings->runtime_dir);
    free(settings->database);
    free(settings->admin_socket);
    json_decref(settings->config);
    *settings = (struct settings){0};
}

static bool path_join(const char *dir, const char *name, char **out, struct err *err)
{
    *out = text_format("%s/%s", dir, name);
    return *out || err_no_memory(err);
}

bool path_absolute(const char *path, char **out, struct err *err)
{
    AUTO_FREE char *cwd = *path == '/' ? NULL : getcwd(NULL, 0);
    AUTO_FREE char *whole = NULL;
    AUTO(buf) clean = {0};
    struct reader part;

    if (*path != '/' && !cwd)
        return err_errno(err, "cannot find the working directory");
    if (!path_join(cwd ? cwd : "", path, &whole, err))
        return false;
    /* ".." stays, because it depends on links. */
    for (struct reader in = reader_of_text(whole); reader_field(&in, '/', &part);)
        if (part.left && !reader_is(part, "."))
            buf_printf(&clean, "/%.*s", (int)part.left, part.at);
    if (!clean.len)
        buf_add_char(&clean, '/');
    *out = buf_take(&clean);
    return *out || err_no_memory(err);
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
    return path_join(home ? home : user->pw_dir, name, out, err);
}

/* No shell expands "~/" in config.json, a unit file or a quoted variable. */
static bool resolve(const char *path, const char *base, char **out, struct err *err)
{
    AUTO_FREE char *whole = NULL;

    if (text_starts(path, "~/") && !in_user_home(path + 2, &whole, err))
        return false;
    if (!whole && base && *path != '/' && !path_join(base, path, &whole, err))
        return false;
    return path_absolute(whole ? whole : path, out, err);
}

static bool find_home(char **out, struct err *err)
{
    const char *home = variable("CHIT_HOME"), *state = variable("XDG_STATE_HOME");

    if (home)
        return resolve(home, NULL, out, err);
    if (text_starts(state ? state : "", "/"))
        return resolve("chit", state, out, err);
    return resolve("~/.local/state/chit", NULL, out, err);
}

static bool is_hidden_from_us(const char *home)
{
    struct stat info;

    return stat(home, &info) < 0 || info.st_uid != geteuid();
}

/* The file as it is written. */
static bool read_config(const char *home, const char *path, json_t **out, struct err *err)
{
    json_auto_t *config = NULL;
    struct stat info;

    if (access(path, R_OK) < 0) {
        int cause = errno;
        bool absent = (cause == ENOENT || cause == ENOTDIR) && lstat(path, &info) < 0;
        if (absent || (cause == EACCES && is_hidden_from_us(home))) {
            *out = json_object();
            return *out || err_no_memory(err);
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

        if (written && (!resolve(written, settings->home, &path, err) ||
                        !set_path(settings->config, keys[i], path, err)))
            return false;
    }
    return true;
}

bool settings_load(struct settings *out, struct err *err)
{
    const char *runtime = variable("CHIT_RUNTIME_DIR");
    AUTO(settings) found = {0};
    AUTO_FREE char *path = NULL;

    if (!find_home(&found.home, err) ||
        !resolve(runtime ? runtime : "run", runtime ? NULL : found.home, &found.runtime_dir, err) ||
        !path_join(found.home, STORE_FILE, &found.database, err) ||
        !path_join(found.runtime_dir, "admin.sock", &found.admin_socket, err) ||
        !path_join(found.home, "config.json", &path, err) ||
        !read_config(found.home, path, &found.config, err) || !resolve_files(&found, err))
        return false;
    *out = found;
    found = (struct settings){0};
    return true;
}

bool settings_make_home(const struct settings *settings, struct err *err)
{
    const char *home = settings->home;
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

    if (!next)
        return err_no_memory(err);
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
    AUTO_FREE char *file = NULL;
    json_auto_t *config = NULL;

    if (text_equal(path, json_get_string(settings->config, key)))
        return true;
    if (!path_join(settings->home, "config.json", &file, err) ||
        !read_config(settings->home, file, &config, err))
        return false;
    (void)json_object_del(config, "key_file");
    (void)json_object_del(config, "passphrase_file");
    if (path && !set_path(config, key, path, err))
        return false;
    AUTO_FREE char *dump = json_dumps(config, JSON_INDENT(2));
    AUTO_FREE char *text = dump ? text_format("%s\n", dump) : NULL;
    return text ? replace_file(settings->home, file, text, err) : err_no_memory(err);
}

static bool add_ca_pem(json_t *upstream, const char *path, struct err *err)
{
    AUTO(buf) bytes = {0};
    AUTO(buf) text = {0};

    if (!file_read(path, CA_FILE_MAX, &bytes, err))
        return err_prefix(err, "ca_file");
    /* The comments between certificates may be in any encoding. */
    const struct buf *pem =
        document_decode(reader_of(bytes.data, bytes.len), &text, err) ? &text : &bytes;
    if (!memmem(buf_text(pem), pem->len, "-----BEGIN ", strlen("-----BEGIN ")))
        return err_set(err, ERR_MALFORMED,
                       "convert a DER file with `openssl x509 -inform der -in FILE`",
                       "ca_file: %s holds no certificate in PEM form", path);
    return json_object_set_new(upstream, "ca_pem", json_bytes(reader_of(pem->data, pem->len))) ==
               0 ||
           err_no_memory(err);
}

bool settings_upstream(const struct settings *settings, json_t **out, struct err *err)
{
    const json_t *config = settings->config;
    const char *ca_file = json_get_string(config, "ca_file");
    json_auto_t *upstream = json_pack(
        "{s:O*, s:O*, s:O*}", "connect_to", json_object_get(config, "connect_to"), "proxy",
        json_object_get(config, "proxy"), "no_proxy", json_object_get(config, "no_proxy"));

    if (!upstream)
        return err_no_memory(err);
    if (ca_file && !add_ca_pem(upstream, ca_file, err))
        return false;
    *out = MOVE(upstream);
    return true;
}
