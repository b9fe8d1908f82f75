#include "broker/keeper/roles.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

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
    accounts.epoch++;
}

unsigned accounts_epoch(void)
{
    forget_changed_accounts();
    return accounts.epoch;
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

/* Takes `who`. */
static bool add_holder(json_t *holders, const json_t *entry, json_t *who)
{
    const int64_t role = json_get_integer(entry, "role");
    const char *name = role == ROLE_ADMIN ? "admin" : role == ROLE_AUDITOR ? "auditor" : "launcher";
    json_auto_t *holder =
        json_join(json_join(json_pack("{s:s}", "role", name), who),
                  json_pack("{s:O*}", "templates", json_object_get(entry, "templates")));
    AUTO(buf) key = {0};

    buf_add_json(&key, holder);
    return !key.failed && json_object_set(holders, key.data, holder) == 0;
}

static bool add_user(json_t *holders, const json_t *entry, int64_t uid, json_t *group)
{
    AUTO_FREE char *name = uid < 0 ? NULL : user_name((uid_t)uid);
    json_t *who = name ? json_pack("{s:s, s:I}", "user", name, "uid", (json_int_t)uid) : NULL;

    return uid < 0 || add_holder(holders, entry, group ? json_join(who, json_incref(group)) : who);
}

/* Adds the names of the group's members. Those who have it as their primary group are found only in
 * /etc/passwd, since a directory may have too many users to list. */
static bool list_members(gid_t gid, const struct group *group, json_t *names)
{
    FILE *file = fopen("/etc/passwd", "re");
    int faults = 0;

    for (size_t i = 0; group && group->gr_mem[i]; i++)
        faults += json_array_append_new(names, json_text(group->gr_mem[i]));
    for (const struct passwd *user; file && (user = fgetpwent(file));)
        if (user->pw_gid == gid)
            faults += json_array_append_new(names, json_text(user->pw_name));
    if (file)
        (void)fclose(file);
    return !faults;
}

static bool add_group(json_t *holders, const json_t *entry, int64_t gid)
{
    if (gid < 0)
        return true;
    const struct group *found = getgrgid((gid_t)gid);
    json_auto_t *group = json_pack("{s:o*, s:I}", "group", found ? json_text(found->gr_name) : NULL,
                                   "gid", (json_int_t)gid);
    json_auto_t *names = json_array();
    bool ok =
        list_members((gid_t)gid, found, names) && add_holder(holders, entry, json_incref(group));

    for (size_t i = 0; ok && i < json_array_size(names); i++)
        ok = add_user(holders, entry, member_id(json_array_get(names, i), false), group);
    return ok;
}

json_t *roles_holders(const json_t *roles)
{
    json_auto_t *holders = json_object();
    const json_t *entry, *member;
    size_t i, j;

    json_array_foreach (roles, i, entry) {
        json_array_foreach (json_object_get(entry, "users"), j, member)
            if (!add_user(holders, entry, member_id(member, false), NULL))
                return NULL;
        json_array_foreach (json_object_get(entry, "groups"), j, member)
            if (!add_group(holders, entry, member_id(member, true)))
                return NULL;
    }
    return MOVE(holders);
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

static bool sees_uid(const struct call *call, int64_t uid)
{
    return (call->roles & ROLE_ADMIN) || call->uid == uid;
}

bool call_sees(const struct call *call, const struct task *task)
{
    return sees_uid(call, task->creator.uid);
}

bool call_check_role(const struct call *call, unsigned roles, struct err *err)
{
    const char *other = roles & ROLE_LAUNCHER ? " or launcher" : "";

    if (call->roles & (roles | ROLE_ADMIN))
        return true;
    call->refused->reason =
        call->roles ? "the caller's role does not allow this" : "the caller has no role";
    return err_set(err, ERR_FORBIDDEN,
                   "ask the broker's admin to add you to `roles` in config.json",
                   "this needs the role admin%s%s, which %s does not have", other,
                   roles & ROLE_AUDITOR ? " or auditor" : "", call->user);
}

bool call_may_touch(const struct call *call, const char *task, int64_t creator)
{
    if (sees_uid(call, creator))
        return true;
    call->refused->reason = "the task is another user's";
    (void)snprintf(call->refused->task, sizeof call->refused->task, "%s", task);
    return false;
}

bool call_may_launch(const void *context, const char *template, struct err *err)
{
    const struct call *call = context;

    if (call->roles & ROLE_ADMIN)
        return true;
    for (size_t i = 0; i < json_array_size(call->launchable); i++)
        if (pattern_matches(json_string_value(json_array_get(call->launchable, i)), template))
            return true;
    call->refused->reason = "the template is not open to the caller";
    (void)snprintf(call->refused->template, sizeof call->refused->template, "%s", template);
    return err_set(err, ERR_FORBIDDEN,
                   "see `chit template list`, or ask an admin to open it to you",
                   "the template '%.64s' is not open to %s", template, call->user);
}
