#include "broker/sandbox/cgroup_place.h"

#include "base/text.h"
#include "broker/sandbox/cgroup_file.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/systemd_scope.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define OWN_LEAF "chit"

enum { MOUNT_ROOT_FIELD = 3 };

const char *controller_name(enum controller controller)
{
    static const char *const names[] = {"memory", "cpu", "pids"};

    return names[controller];
}

static bool lists(struct reader list, char separator, const char *word)
{
    for (struct reader item; reader_field(&list, separator, &item);)
        if (reader_is(reader_trim(item), word))
            return true;
    return false;
}

static char *text_of(struct reader in)
{
    return xstrndup((const char *)in.at, in.left);
}

/* A line is ID:CONTROLLERS:PATH. */
static char *group_path(const char *groups, const char *controller)
{
    struct reader lines = reader_of_text(groups), line, id, names;

    while (reader_field(&lines, '\n', &line))
        if (reader_until(&line, ":", &id) && reader_until(&line, ":", &names) &&
            (controller ? lists(names, ',', controller) : !names.left))
            return text_of(line);
    return NULL;
}

/* A line is ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS. In a container, the root of the
 * mount may be a group further down. The last mount is the one that no other covers. */
char *cgroup_directory(const char *groups, const char *mounts, const char *controller)
{
    AUTO_FREE char *path = group_path(groups, controller);
    struct reader lines = reader_of_text(mounts), line, front, root, point, source;
    char *found = NULL;

    while (path && !text_starts(path, "/..") && reader_field(&lines, '\n', &line)) {
        if (!reader_until(&line, controller ? " - cgroup " : " - cgroup2 ", &front) ||
            !reader_until(&line, " ", &source) || (controller && !lists(line, ',', controller)))
            continue;
        bool whole = true;
        for (int i = 0; i <= MOUNT_ROOT_FIELD; i++)
            whole &= reader_field(&front, ' ', &root);
        if (!whole || !reader_field(&front, ' ', &point))
            continue;
        AUTO_FREE char *top = text_of(root);
        const char *below = path_within(path, top);
        if (!below)
            continue;
        free(found);
        found = text_format("%.*s%s", (int)point.left, (const char *)point.at, below);
        path_tidy(found);
    }
    return found;
}

static bool has_file(const char *dir, const char *name, int mode)
{
    AUTO_FREE char *path = text_format("%s/%s", dir, name);

    return access(path, mode) == 0;
}

static bool is_ours(const char *dir)
{
    return access(dir, W_OK) == 0 && has_file(dir, "cgroup.procs", W_OK);
}

/* Which of `wanted` a new child of this group would have. */
static unsigned offered(const char *dir, unsigned wanted)
{
    AUTO_FREE char *enabled = cgroup_file_read(dir, "cgroup.subtree_control");
    unsigned found = 0;

    for (int i = 0; i < CONTROLLER_COUNT; i++)
        found |= lists(reader_of_text(enabled), ' ', controller_name(i)) ? 1U << i : 0;
    return is_ours(dir) ? found & wanted : 0;
}

static void enable(const char *dir, unsigned wanted)
{
    const unsigned missing = wanted & ~offered(dir, wanted);

    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if (missing >> i & 1)
            (void)cgroup_file_write(dir, "cgroup.subtree_control", "+%s", controller_name(i));
}

/* If this process is its group's only member, it can make room by moving to a child. */
static bool step_down(const char *own)
{
    AUTO_FREE char *members = cgroup_file_read(own, "cgroup.procs");
    AUTO_FREE char *leaf = text_format("%s/" OWN_LEAF, own);

    return reader_is(reader_trim(reader_of_text(members)), integer_format(getpid()).text) &&
           is_ours(own) && (mkdir(leaf, 0755) == 0 || errno == EEXIST) &&
           cgroup_file_write(leaf, "cgroup.procs", "0");
}

/* The scope gets every controller, so that the limits of the group that was left can be set. */
static char *move_to_scope(const char *mounts, struct cgroup_places *places)
{
    if (!systemd_scope_enter())
        return NULL;
    AUTO_FREE char *groups = cgroup_file_read("/proc/self", "cgroup");
    AUTO_FREE char *scope = cgroup_directory(groups, mounts, NULL);
    if (!scope || !step_down(scope))
        return NULL;
    enable(scope, (1U << CONTROLLER_COUNT) - 1);
    places->moved_to = text_format("%s/" OWN_LEAF, scope);
    return MOVE(scope);
}

/* Except at the root, a group with members gives its children no controller. So the new group goes
 * beside this process's own. A login session's is among groups that belong to root, and only
 * systemd can move a process out of it. */
static char *unified_parent(const char *mounts, unsigned asked, struct cgroup_places *places)
{
    const char *own = places->started_in;
    AUTO_FREE char *above = xstrdup(own);
    char *scope;

    if (!has_file(own, "cgroup.type", F_OK))
        return xstrdup(own);
    const bool may_go_beside = path_up(above) && is_ours(above);
    if (may_go_beside && offered(above, asked) == asked)
        return MOVE(above);
    if (!may_go_beside && step_down(own))
        return xstrdup(own);
    if (asked && (scope = move_to_scope(mounts, places)))
        return scope;
    return may_go_beside ? MOVE(above) : NULL;
}

void cgroup_places_find(unsigned wanted, unsigned asked, struct cgroup_places *out)
{
    AUTO_FREE char *groups = cgroup_file_read("/proc/self", "cgroup");
    AUTO_FREE char *mounts = cgroup_file_read("/proc/self", "mountinfo");

    for (int i = 0; i < CONTROLLER_COUNT; i++) {
        AUTO_FREE char *in_version_1 = group_path(groups, controller_name(i));

        if (!in_version_1)
            out->unified |= 1U << i;
        else if (wanted >> i & 1)
            out->parents[i] = cgroup_directory(groups, mounts, controller_name(i));
    }
    wanted &= out->unified;
    if (!wanted || !(out->started_in = cgroup_directory(groups, mounts, NULL)))
        return;
    AUTO_FREE char *parent = unified_parent(mounts, asked & wanted, out);
    if (!parent)
        return;
    enable(parent, wanted);
    const unsigned available = offered(parent, wanted);
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if (available >> i & 1)
            out->parents[i] = xstrdup(parent);
}

void cgroup_places_drop(struct cgroup_places *places)
{
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        free(MOVE(places->parents[i]));
    free(MOVE(places->started_in));
    free(MOVE(places->moved_to));
}
