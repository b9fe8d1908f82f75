#include "broker/sandbox/etc_copy.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "broker/sandbox/etc_filter.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/sight.h"
#include "broker/sandbox/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

enum { NAME_BYTES = 16, UNUSED_COPY_KEPT_MS = HOUR_MS };

/* What one run's copy is to hold. */
struct etc_plan {
    const struct layout *layout;
    const struct etc_sources *sources;
    ARRAY(const struct mount *) mounts; /* those that lie directly on the copy */
    ARRAY(struct etc_entry) entries;    /* of the scan's, those that this sandbox may see */
    struct buf facts;                   /* all that decides what the copy holds */
};

static void etc_plan_drop(struct etc_plan *plan)
{
    free(plan->mounts.at);
    free(plan->entries.at);
    buf_drop(&plan->facts);
}

static const char *below_etc(const struct mount *mount)
{
    return mount->target + strlen("/etc/");
}

static void note_text(struct etc_plan *plan, const char *text)
{
    buf_add(&plan->facts, text, strlen(text) + 1);
}

static bool needs_directory(const struct mount *mount)
{
    struct stat info;

    return sight_is_bind(mount) ? stat(mount->source, &info) == 0 && S_ISDIR(info.st_mode)
                                : mount->kind == MOUNT_MEMORY || mount->kind == MOUNT_CLOSED;
}

static void plan_mounts(struct etc_plan *plan)
{
    for (const struct mount *mount = plan->layout->mounts; mount; mount = mount->next) {
        bool direct = text_starts(mount->target, "/etc/");

        for (size_t i = 0; direct && i < plan->mounts.count; i++)
            direct = !path_within(mount->target, plan->mounts.at[i]->target);
        if (!direct)
            continue;
        ARRAY_ADD(&plan->mounts, mount);
        note_text(plan, mount->target);
        note_text(plan, mount->kind == MOUNT_LINK ? mount->source
                        : needs_directory(mount)  ? "directory"
                                                  : "file");
    }
}

/* A mount needs real directories above it, and a place that is neither a link nor full. */
static bool is_in_the_way(const struct etc_plan *plan, const struct etc_entry *entry)
{
    for (size_t i = 0; i < plan->mounts.count; i++) {
        const char *place = below_etc(plan->mounts.at[i]);
        const char *rest = *place == *entry->path ? path_within(place, entry->path) : NULL;

        if (rest && (!*rest || !S_ISDIR(entry->mode)))
            return true;
    }
    return false;
}

static bool is_withheld(const struct etc_plan *plan, const struct etc_entry *entry)
{
    const struct hiding *hiding = plan->sources->hiding;
    const struct stat info = {.st_dev = entry->device, .st_ino = entry->inode};
    AUTO_FREE char *source = hiding->rules.count ? text_format("/etc/%s", entry->path) : NULL;

    return (source && hiding_hides(hiding, source)) ||
           privacy_names(plan->layout->privacy, &info) ||
           privacy_names(plan->sources->privacy, &info);
}

static void plan_entries(struct etc_plan *plan)
{
    const struct etc_scan *scan = plan->sources->scan;
    const char *left_out = NULL;

    for (size_t i = 0; i < scan->entries.count; i++) {
        const struct etc_entry *entry = &scan->entries.at[i];

        if (left_out && path_within(entry->path, left_out))
            continue;
        left_out = is_in_the_way(plan, entry) || is_withheld(plan, entry) ? entry->path : NULL;
        if (left_out)
            note_text(plan, left_out);
        else
            ARRAY_ADD(&plan->entries, *entry);
    }
    buf_add(&plan->facts, scan->versions.data, scan->versions.len);
}

static char *name_copy(const struct etc_plan *plan, const char *shelf)
{
    uint8_t digest[NAME_BYTES];
    AUTO(buf) path = {0};

    (void)crypto_generichash(digest, sizeof digest, (const uint8_t *)plan->facts.data,
                             plan->facts.len, NULL, 0);
    buf_printf(&path, "%s/", shelf);
    buf_add_hex(&path, digest, sizeof digest);
    return buf_take(&path);
}

static bool make_link(const char *source, const char *path, struct err *err)
{
    return symlink(source, path) == 0 || err_errno(err, "cannot create %s", path);
}

static bool copy_entry(struct etc_filter *filter, const struct etc_entry *entry, const char *copy,
                       struct err *err)
{
    AUTO_FREE char *from = text_format("/etc/%s", entry->path);
    AUTO_FREE char *to = path_join(copy, NULL, entry->path);
    AUTO(buf) bytes = {0};
    char link[PATH_MAX] = "";

    if (S_ISDIR(entry->mode))
        return dir_make(to, 0755, err);
    if (S_ISLNK(entry->mode))
        return readlink(from, link, sizeof link - 1) < 0 || make_link(link, to, err);
    return !etc_filter_admit(filter, entry->path, &bytes) ||
           file_create(to, entry->mode & S_IXOTH ? 0755 : 0644, bytes.data, bytes.len, err);
}

static bool make_place(const struct mount *mount, const char *copy, struct err *err)
{
    AUTO_FREE char *path = path_join(copy, NULL, below_etc(mount)), *above = xstrdup(path);

    path_up(above);
    if (!dir_make(above, 0755, err))
        return false;
    return mount->kind == MOUNT_LINK ? make_link(mount->source, path, err)
           : needs_directory(mount)  ? dir_make(path, 0755, err)
                                     : file_create(path, 0644, "", 0, err);
}

static bool fill(const struct etc_plan *plan, const char *copy, struct err *err)
{
    AUTO(etc_filter) filter;

    etc_filter_open(&filter, plan->sources->scan->rules);
    for (size_t i = 0; i < plan->entries.count; i++)
        if (!copy_entry(&filter, &plan->entries.at[i], copy, err))
            return false;
    for (size_t i = 0; i < plan->mounts.count; i++)
        if (!make_place(plan->mounts.at[i], copy, err))
            return false;
    return etc_filter_finish(&filter, copy, err);
}

/* A locked descriptor of the directory, or -1. */
static int hold(int parent, const char *path, int how)
{
    AUTO_CLOSE int dir = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);

    return dir >= 0 && TEMP_FAILURE_RETRY(flock(dir, how)) == 0 ? MOVE_FD(dir) : -1;
}

static bool remove_if_unused(void *shelf, const struct tree_entry *entry)
{
    AUTO_CLOSE int copy = hold(entry->dir, entry->name, LOCK_EX | LOCK_NB);
    struct stat info;

    if (copy >= 0 && fstat(copy, &info) == 0 &&
        llabs(clock_wall() - tree_changed_at(&info)) > UNUSED_COPY_KEPT_MS)
        (void)!tree_remove(shelf, entry->name, IGNORE_ERR);
    return false;
}

/* The caller has the shelf's lock. A copy gets its name only once it is whole. */
static bool make_copy(const struct etc_plan *plan, char *shelf, const char *copy, struct err *err)
{
    AUTO_FREE char *draft = path_join(shelf, NULL, "draft");

    (void)tree_walk(shelf, "", remove_if_unused, shelf);
    return dir_remove(draft, err) && dir_make(draft, 0755, err) && fill(plan, draft, err) &&
           (rename(draft, copy) == 0 || err_errno(err, "cannot create %s", copy));
}

static bool obtain(const struct etc_plan *plan, char *shelf, const char *copy, int *lock,
                   struct err *err)
{
    if (!dir_make(shelf, 0700, err))
        return false;
    AUTO_CLOSE int turn = hold(AT_FDCWD, shelf, LOCK_EX);
    if (turn < 0)
        return err_errno(err, "cannot lock %s", shelf);
    if (access(copy, F_OK) < 0 && !make_copy(plan, shelf, copy, err))
        return false;
    *lock = hold(AT_FDCWD, copy, LOCK_SH);
    return *lock >= 0 || err_errno(err, "cannot lock %s", copy);
}

/* Nothing can be created in a read-only mount: the copy has the links, and a file is mounted. */
static void lay_mounts_on_copy(struct layout *layout, const struct etc_plan *plan)
{
    for (struct mount **place = &layout->mounts; *place;) {
        struct mount *mount = *place;
        bool direct = false;

        for (size_t i = 0; i < plan->mounts.count; i++)
            direct |= plan->mounts.at[i] == mount;
        const bool is_file = direct && mount->kind == MOUNT_FILE;
        if (is_file)
            mount->kind = MOUNT_COPY;
        /* A mount of the user's cannot lie on such a file, so it takes its place. */
        if ((direct && mount->kind == MOUNT_LINK) ||
            (is_file && layout_covering(layout, mount->target) != mount))
            *place = mount->next;
        else
            place = &mount->next;
    }
}

bool etc_copy_add(struct layout *layout, const struct etc_sources *sources, const char *home,
                  int *lock, struct err *err)
{
    AUTO(etc_plan) plan = {layout, sources};
    AUTO_FREE char *shelf = path_join(home, NULL, "etc");

    /* The user has mounted another. */
    if (layout_covering(layout, "/etc"))
        return true;
    plan_mounts(&plan);
    plan_entries(&plan);
    AUTO_FREE char *copy = name_copy(&plan, shelf);
    if (!obtain(&plan, shelf, copy, lock, err))
        return err_prefix(err, "cannot prepare the sandbox's /etc");
    lay_mounts_on_copy(layout, &plan);
    layout_add(layout, MOUNT_OWN_READ, copy, "/etc");
    return true;
}
