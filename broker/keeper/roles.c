#include "broker/keeper/roles.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ENTRY_MAX = 16 << 10, NAMES_CACHED = 1024 };

static bool resolve(const json_t *entry, bool group, json_t *ids, struct err *err)
{
    const char *name = json_string_value(entry);
    const struct group *as_group = name && group ? getgrnam(name) : NULL;
    const struct passwd *as_user = name && !group ? getpwnam(name) : NULL;
    int64_t id = json_integer_value(entry);

    if (name && !as_group && !as_user)
        return err_set(err, ERR_NOT_FOUND, "correct config.json; write an id as a number",
                       "roles: there is no %s '%.64s'", group ? "group" : "user", name);
    if (name)
        id = as_group ? as_group->gr_gid : as_user->pw_uid;
    return json_array_append_new(ids, json_integer(id)) == 0 || err_no_memory(err);
}

static bool load_role(const json_t *members, enum role role, json_t *roles, struct err *err)
{
    static const char *const keys[] = {"users", "groups"};
    json_t *entry = json_pack("{s:i, s:[], s:[], s:O*}", "role", role, "users", "groups",
                              "templates", json_object_get(members, "templates"));

    if (json_array_append_new(roles, entry) < 0)
        return err_no_memory(err);
    for (size_t k = 0; k < COUNT(keys); k++) {
        const json_t *names = json_object_get(members, keys[k]);
        for (size_t i = 0; i < json_array_size(names); i++)
            if (!resolve(json_array_get(names, i), k == 1, json_object_get(entry, keys[k]), err))
                return false;
    }
    return true;
}

bool roles_load(const json_t *config, json_t **out, struct err *err)
{
    const json_t *section = json_object_get(config, "roles");
    const json_t *launchers = json_object_get(section, "launchers");
    json_auto_t *roles = json_array();

    if (!load_role(json_object_get(section, "admin"), ROLE_ADMIN, roles, err) ||
        !load_role(json_object_get(section, "auditor"), ROLE_AUDITOR, roles, err))
        return false;
    for (size_t i = 0; i < json_array_size(launchers); i++)
        if (!load_role(json_array_get(launchers, i), ROLE_LAUNCHER, roles, err))
            return false;
    *out = MOVE(roles);
    return true;
}

/* The look-up may go over the network, so each is done once. */
char *user_name(uid_t uid)
{
    static json_t *cache;
    AUTO_FREE char *number = text_format("%u", uid);
    struct passwd entry, *found = NULL;
    char room[ENTRY_MAX];

    if (!number)
        return NULL;
    if (!cache)
        cache = json_object();
    if (!json_object_get(cache, number)) {
        if (json_object_size(cache) >= NAMES_CACHED)
            json_object_clear(cache);
        (void)getpwuid_r(uid, &entry, room, sizeof room, &found);
        json_object_set_new(cache, number, json_text(found ? found->pw_name : number));
    }
    const char *name = json_get_string(cache, number);
    return name ? strdup(name) : NULL;
}

static bool has_id(const json_t *ids, int64_t id)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (json_integer_value(json_array_get(ids, i)) == id)
            return true;
    return false;
}

/* By the groups that the process had when it connected, as the kernel tells them. */
static bool in_groups(int fd, gid_t primary, const json_t *wanted)
{
    socklen_t size = 0;

    if (json_array_size(wanted) == 0 || has_id(wanted, primary))
        return json_array_size(wanted) > 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
        return false;
    AUTO_FREE gid_t *groups = malloc(size);
    if (!groups || getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
        return false;
    for (size_t i = 0; i < size / sizeof *groups; i++)
        if (has_id(wanted, groups[i]))
            return true;
    return false;
}

bool peer_identify(const json_t *roles, int fd, struct peer *out, struct err *err)
{
    struct ucred who;
    socklen_t size = sizeof who;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &size) < 0)
        return err_errno(err, "cannot identify the caller");
    /* Root could become the broker's user anyway. */
    AUTO(peer) peer = {who.uid, who.pid, user_name(who.uid),
                       who.uid == geteuid() || who.uid == 0 ? ROLE_ANY : 0, json_array()};
    if (!peer.user || !peer.launchable)
        return err_no_memory(err);
    for (size_t i = 0; i < json_array_size(roles); i++) {
        const json_t *entry = json_array_get(roles, i);

        if (!has_id(json_object_get(entry, "users"), who.uid) &&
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
