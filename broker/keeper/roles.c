#include "broker/keeper/roles.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ENTRY_MAX = 16 << 10, NAMES_CACHED = 1024, ACCOUNTS_KEPT_MS = MINUTE_MS };

/* What the system said of users and groups. A look-up may go over the network, so it is kept, but
 * not for ever: a deleted user's uid is given to the next new one. */
static struct {
    json_t *ids;   /* "user alice" or "group adm" to the id, or to null if there is none */
    json_t *names; /* a uid to its name */
    struct stat files[2];
    int64_t until;
} accounts;

static void forget_changed_accounts(void)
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
    if (!stale && accounts.ids && accounts.names)
        return;
    json_decref(accounts.ids);
    json_decref(accounts.names);
    accounts.ids = json_object();
    accounts.names = json_object();
    accounts.until = clock_boot() + ACCOUNTS_KEPT_MS;
}

static json_t *look_up(const char *name, bool group)
{
    const struct group *as_group = group ? getgrnam(name) : NULL;
    const struct passwd *as_user = group ? NULL : getpwnam(name);

    if (!as_group && !as_user)
        return json_null();
    return json_integer(as_group ? as_group->gr_gid : as_user->pw_uid);
}

/* -1 for a name that nobody has. */
static int64_t member_id(const json_t *member, bool group)
{
    const char *name = json_string_value(member);

    if (!name)
        return json_integer_value(member);
    AUTO_FREE char *key = text_format("%s %s", group ? "group" : "user", name);
    if (key && !json_object_get(accounts.ids, key))
        (void)json_object_set_new(accounts.ids, key, look_up(name, group));
    const json_t *id = json_object_get(accounts.ids, key);
    return json_is_integer(id) ? json_integer_value(id) : -1;
}

static void warn_of_unknown(const json_t *members, bool group)
{
    const json_t *member;
    struct err warning;
    size_t i;

    json_array_foreach (members, i, member) {
        if (member_id(member, group) >= 0)
            continue;
        err_set(&warning, ERR_NOT_FOUND, "correct config.json; write an id as a number",
                "roles: there is no %s '%.64s', so that entry gives nobody a role",
                group ? "group" : "user", json_string_value(member));
        log_event(
            LOG_LEVEL_WARNING, "roles.unknown",
            json_pack("{s:o, s:s}", "message", json_text(warning.message), "hint", warning.hint));
    }
}

static bool load_role(const json_t *members, enum role role, json_t *roles, struct err *err)
{
    json_t *users = json_object_get(members, "users"), *groups = json_object_get(members, "groups");
    json_t *entry = json_pack("{s:i, s:O*, s:O*, s:O*}", "role", role, "users", users, "groups",
                              groups, "templates", json_object_get(members, "templates"));

    warn_of_unknown(users, false);
    warn_of_unknown(groups, true);
    return json_array_append_new(roles, entry) == 0 || err_no_memory(err);
}

bool roles_load(const json_t *config, json_t **out, struct err *err)
{
    const json_t *section = json_object_get(config, "roles");
    const json_t *launchers = json_object_get(section, "launchers");
    json_auto_t *roles = json_array();

    forget_changed_accounts();
    if (!load_role(json_object_get(section, "admin"), ROLE_ADMIN, roles, err) ||
        !load_role(json_object_get(section, "auditor"), ROLE_AUDITOR, roles, err))
        return false;
    for (size_t i = 0; i < json_array_size(launchers); i++)
        if (!load_role(json_array_get(launchers, i), ROLE_LAUNCHER, roles, err))
            return false;
    *out = MOVE(roles);
    return true;
}

char *user_name(uid_t uid)
{
    AUTO_FREE char *number = text_format("%u", uid);
    struct passwd entry, *found = NULL;
    char room[ENTRY_MAX];

    if (!number)
        return NULL;
    forget_changed_accounts();
    json_t *cache = accounts.names;
    if (!json_object_get(cache, number)) {
        if (json_object_size(cache) >= NAMES_CACHED)
            json_object_clear(cache);
        (void)getpwuid_r(uid, &entry, room, sizeof room, &found);
        json_object_set_new(cache, number, json_text(found ? found->pw_name : number));
    }
    const char *name = json_get_string(cache, number);
    return name ? strdup(name) : NULL;
}

static bool has_id(const json_t *members, bool group, int64_t id)
{
    for (size_t i = 0; i < json_array_size(members); i++)
        if (member_id(json_array_get(members, i), group) == id)
            return true;
    return false;
}

/* By the groups that the process had when it connected, as the kernel tells them. */
static bool in_groups(int fd, gid_t primary, const json_t *wanted)
{
    socklen_t size = 0;

    if (json_array_size(wanted) == 0 || has_id(wanted, true, primary))
        return json_array_size(wanted) > 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
        return false;
    AUTO_FREE gid_t *groups = malloc(size);
    if (!groups || getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
        return false;
    for (size_t i = 0; i < size / sizeof *groups; i++)
        if (has_id(wanted, true, groups[i]))
            return true;
    return false;
}

bool peer_identify(const json_t *roles, int fd, struct peer *out, struct err *err)
{
    struct ucred who;
    socklen_t size = sizeof who;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &size) < 0)
        return err_errno(err, "cannot identify the caller");
    forget_changed_accounts();
    /* Root could become the broker's user anyway. */
    AUTO(peer) peer = {who.uid, who.pid, user_name(who.uid),
                       who.uid == geteuid() || who.uid == 0 ? ROLE_ANY : 0, json_array()};
    if (!peer.user || !peer.launchable)
        return err_no_memory(err);
    for (size_t i = 0; i < json_array_size(roles); i++) {
        const json_t *entry = json_array_get(roles, i);

        if (!has_id(json_object_get(entry, "users"), false, who.uid) &&
            !in_groups(fd, who.gid, json_object_get(entry, "groups")))
            continue;
        peer.roles |= (unsigned)json_get_integer(entry, "role");
        json_array_extend(peer.launchable, json_object_get(entry, "templates"));
    }
    *out = peer;
    peer = (struct peer){0};
    return true;
}

void peer_drop(struct peer *peer)
{
    free(MOVE(peer->user));
    json_decref(MOVE(peer->launchable));
}

struct actor call_actor(const struct call *call)
{
    return (struct actor){call->uid, call->user};
}

bool call_sees_uid(const struct call *call, int64_t uid)
{
    return (call->roles & ROLE_ADMIN) || call->uid == uid;
}

bool call_sees(const struct call *call, const struct task *task)
{
    return call_sees_uid(call, task->creator.uid);
}

bool call_may_launch(const void *context, const char *template, struct err *err)
{
    const struct call *call = context;

    if (call->roles & ROLE_ADMIN)
        return true;
    for (size_t i = 0; i < json_array_size(call->launchable); i++)
        if (pattern_matches(json_string_value(json_array_get(call->launchable, i)), template))
            return true;
    return err_set(err, ERR_FORBIDDEN,
                   "see `chit template list`, or ask an admin to open it to you",
                   "the template '%.64s' is not open to %s", template, call->user);
}
