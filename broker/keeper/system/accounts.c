#include "broker/keeper/system/accounts.h"

#include "base/clock.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

enum { ENTRY_MAX = 16 << 10, NAMES_CACHED = 1024 };

/* What the system said of users and groups. A look-up may go over the network, so it is kept, but
 * not for ever: a deleted user's uid is given to the next new one. */
static struct {
    json_t *ids;   /* "user alice" or "group adm" to the id, or to null if there is none */
    json_t *names; /* a uid to its name */
    struct stat files[2];
    int64_t until;
    unsigned epoch;
} accounts;

unsigned accounts_refresh(void)
{
    static const char *const paths[] = {"/etc/passwd", "/etc/group"};
    bool stale = clock_boot() >= accounts.until;

    for (size_t i = 0; i < COUNT(paths); i++) {
        struct stat now = {0}, *then = &accounts.files[i];

        (void)stat(paths[i], &now);
        stale |= now.st_ino != then->st_ino || now.st_ctim.tv_sec != then->st_ctim.tv_sec ||
                 now.st_ctim.tv_nsec != then->st_ctim.tv_nsec;
        *then = now;
    }
    if (!stale)
        return accounts.epoch;
    json_decref(accounts.ids);
    json_decref(accounts.names);
    accounts.ids = json_object();
    accounts.names = json_object();
    accounts.until = clock_boot() + ACCOUNTS_KEPT_MS;
    return ++accounts.epoch;
}

static json_t *look_up(const char *name, bool group)
{
    const struct group *as_group = group ? getgrnam(name) : NULL;
    const struct passwd *as_user = group ? NULL : getpwnam(name);

    if (!as_group && !as_user)
        return json_null();
    return json_integer(as_group ? as_group->gr_gid : as_user->pw_uid);
}

int64_t account_id(const json_t *member, bool group)
{
    const char *name = json_string_value(member);

    if (!name)
        return json_integer_value(member);
    AUTO_FREE char *key = text_format("%s %s", group ? "group" : "user", name);
    if (!json_object_get(accounts.ids, key))
        (void)json_object_set_new(accounts.ids, key, look_up(name, group));
    const json_t *id = json_object_get(accounts.ids, key);
    return json_is_integer(id) ? json_integer_value(id) : -1;
}

char *user_name(uid_t uid)
{
    AUTO_FREE char *number = text_format("%u", uid);
    struct passwd entry, *found = NULL;
    char room[ENTRY_MAX];

    accounts_refresh();
    json_t *cache = accounts.names;
    if (!json_object_get(cache, number)) {
        if (json_object_size(cache) >= NAMES_CACHED)
            json_object_clear(cache);
        (void)getpwuid_r(uid, &entry, room, sizeof room, &found);
        json_object_set_new(cache, number, json_text(found ? found->pw_name : number));
    }
    return xstrdup(json_get_string(cache, number));
}
