#include "broker/settings/installed.h"

#include "base/text.h"

#include <libgen.h>
#include <limits.h>
#include <unistd.h>

/* `places` are relative to this program's directory, and end with NULL. */
static bool find_installed(const char *const *places, const char *name, int mode, char **out,
                           struct err *err)
{
    char self[PATH_MAX] = "";

    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return err_errno(err, "cannot read /proc/self/exe to find %s", name);
    const char *dir = dirname(self);
    for (; *places; places++) {
        AUTO_FREE char *path = text_format("%s/%s/%s", dir, *places, name);
        if (access(path, mode) == 0) {
            *out = realpath(path, NULL);
            return *out || err_errno(err, "cannot resolve %s", path);
        }
    }
    return err_set(err, ERR_NOT_FOUND, "install chit again; its programs belong together",
                   "cannot find %s from %s", name, dir);
}

bool settings_find_program(const char *name, char **out, struct err *err)
{
    static const char *const places[] = {".", BIN_TO_LIBEXEC, LIBEXEC_TO_BIN, NULL};

    return find_installed(places, name, X_OK, out, err);
}

bool settings_find_data(const char *name, char **out, struct err *err)
{
    static const char *const places[] = {BIN_TO_DATA, "../share/chit", NULL};

    return find_installed(places, name, R_OK, out, err);
}
