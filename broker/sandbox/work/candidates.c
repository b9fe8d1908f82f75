#include "broker/sandbox/work/candidates.h"

#include "base/clock.h"
#include "broker/sandbox/git/loose.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/work/baseline.h"
#include "broker/sandbox/work/obeyed.h"
#include "broker/sandbox/work/snapshot.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Some file systems keep times to two seconds. */
enum { COARSE_TIME_MS = 2 * SECOND_MS };
enum { SEARCHED_DEPTH_MAX = 150 };

struct change_search {
    struct work *work;
    int64_t number;
    const struct area *area;
    const char *walked; /* the area, or its layer */
    struct candidates *found;
    bool *seen;                     /* for each item of the snapshot */
    json_t *deleted;                /* a set of paths */
    struct buf ignored, repository; /* the last such directories that the walk has entered */
};

void candidates_drop(struct candidates *candidates)
{
    listing_drop(&candidates->snapshot);
    free(candidates->list.at);
    texts_drop(&candidates->heads);
}

static bool lies_in(const struct buf *dir, const char *path)
{
    return dir->len && path_within(path, dir->data);
}

static void enter(struct buf *dir, const char *path)
{
    if (lies_in(dir, path))
        return;
    buf_truncate(dir, 0);
    buf_add_text(dir, path);
}

static bool is_dir(const char *was)
{
    return was && (*was == WAS_DIR || *was == WAS_IGNORED_DIR);
}

static struct candidate describe(const struct change_search *search, const char *path,
                                 unsigned char type)
{
    const char *was = listing_get(&search->found->snapshot, path);
    const enum git_file git = loose_classify(search->walked, path, type);

    return (struct candidate){
        path,
        is_dir(was) ? NULL : was,
        .ignored = lies_in(&search->ignored, path) || (was && *was == WAS_IGNORED) || git,
        .in_repository = lies_in(&search->repository, path),
        .obeyed = !git && snapshot_is_obeyed(search->work, search->number, path),
        .git = (int)git,
    };
}

static void add(const struct change_search *search, struct candidate candidate, bool exists)
{
    /* In a layer, a file may be hidden both by itself and with its directory. */
    if (!exists && json_object_get(search->deleted, candidate.path))
        return;
    if (!exists)
        json_object_set_new_nocheck(search->deleted, candidate.path, json_true());
    candidate.path = arena_text(&search->work->arena, candidate.path);
    candidate.exists = exists;
    ARRAY_ADD(&search->found->list, candidate);
}

static void note_ignored(const struct change_search *search, const char *path)
{
    AUTO_FREE char *full = path_join(search->area->root, NULL, path);

    if (!lies_in(&search->repository, path) && !loose_classify(search->walked, path, DT_REG))
        texts_note(&search->work->ignored, "%s", work_shown(search->work, full));
}

/* When the run was not seen to end, what changed long after it is the user's. */
static bool changed_since(const struct change_search *search, const struct tree_entry *entry,
                          int64_t since)
{
    struct stat info;

    return fstatat(entry->dir, entry->name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
           tree_changed_at(&info) >= since && tree_changed_at(&info) <= search->work->ended;
}

static bool add_deleted(void *context, const struct tree_entry *entry)
{
    const struct change_search *search = context;
    struct candidate candidate = describe(search, entry->path, entry->type);
    struct stat above;

    /* The layer's own entries are visited anyway, and a file that is newer is the user's. */
    if (entry->type != DT_DIR &&
        !(tree_stat(search->walked, entry->path, &above) && !S_ISDIR(above.st_mode)) &&
        (candidate.was || !changed_since(search, entry, search->work->first_started)))
        add(search, candidate, false);
    return true;
}

/* In a layer, a device hides what lies below it, and so does a file, or a marked directory. */
static void find_hidden(struct change_search *search, const struct tree_entry *entry)
{
    AUTO_FREE char *path = path_join(search->walked, NULL, entry->path);
    struct stat below;
    char mark;

    if (entry->type == DT_DIR && tree_stat(search->area->root, entry->path, &below) &&
        !S_ISDIR(below.st_mode))
        add(search, describe(search, entry->path, IFTODT(below.st_mode)), false);
    else if (entry->type != DT_DIR ||
             (lgetxattr(path, "user.overlay.opaque", &mark, 1) == 1 && mark == 'y'))
        (void)tree_walk(search->area->root, entry->path, add_deleted, search);
}

static bool is_new_checkout(const struct change_search *search, const struct tree_entry *entry,
                            const char *dir, const char *was)
{
    AUTO_FREE char *dot_git = text_format("%s/.git", entry->name);

    return texts_have(&search->work->repositories, work_shown(search->work, dir)) ||
           (faccessat(entry->dir, dot_git, F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
            (!was || (search->area->upper && tree_is_empty(dir))));
}

static size_t depth_of(const char *path)
{
    size_t depth = 1;

    while ((path = strchr(path + 1, '/')))
        depth++;
    return depth;
}

static bool visit_dir(struct change_search *search, const struct tree_entry *entry, const char *was)
{
    struct work *work = search->work;
    AUTO_FREE char *dir = path_join(search->area->root, NULL, entry->path);

    if (snapshot_is_mirrored(work, dir, search->area->upper ? 0 : entry->inode))
        return false;
    if (changed_since(search, entry, work->started) &&
        faccessat(entry->dir, entry->name, R_OK | X_OK, 0) < 0)
        tree_unlock(entry);
    if (faccessat(entry->dir, entry->name, R_OK | X_OK, 0) < 0)
        return false;
    /* It could hide a repository from the checks. */
    if (depth_of(entry->path) >= SEARCHED_DEPTH_MAX) {
        held_displace(search->walked, entry->path, dir, work->dir, &work->notes);
        return false;
    }
    if (was && *was == WAS_IGNORED_DIR)
        enter(&search->ignored, entry->path);
    if (lies_in(&search->ignored, entry->path)) {
        if (!search->area->upper && changed_since(search, entry, work->started))
            note_ignored(search, search->ignored.data);
    } else if (!lies_in(&search->repository, entry->path) &&
               is_new_checkout(search, entry, dir, was)) {
        enter(&search->repository, entry->path);
        texts_note(&work->repositories, "%s", work_shown(work, dir));
    }
    return true;
}

static bool has_inode(const char *was, ino_t inode)
{
    return strtoull(was + 1, NULL, 10) == inode;
}

/* As with `chit run ... >log`. */
static bool is_output(const struct work *work, const struct tree_entry *entry)
{
    return (int64_t)entry->inode == work->output || (int64_t)entry->inode == work->error_output;
}

static void visit_file(struct change_search *search, const struct tree_entry *entry)
{
    const struct work *work = search->work;
    const struct candidate found = describe(search, entry->path, entry->type);
    const bool guarded = found.obeyed || found.git > GIT_INERT;

    /* A pipe in place of .gitignore or its kin would hold every git up. */
    if (entry->type == DT_FIFO && text_starts(entry->name, ".git") &&
        unlinkat(entry->dir, entry->name, 0) == 0)
        return;
    if (!found.git && text_equal(entry->name, "HEAD"))
        texts_add(&search->found->heads, entry->path, NULL);
    if (search->area->upper) {
        add(search, found, entry->type != DT_CHR);
    } else if (guarded) {
        if (changed_since(search, entry, 0))
            add(search, found, true);
    } else if (found.ignored) {
        /* Among dependencies, which may be vast, only the directories' times are looked at. */
        if (!found.git && (found.was || !obeyed_in_dependencies(entry->path)) &&
            changed_since(search, entry, work->started))
            note_ignored(search, lies_in(&search->ignored, entry->path) ? search->ignored.data
                                                                        : entry->path);
    } else if (!found.in_repository && !is_output(work, entry) &&
               (entry->type == DT_REG || entry->type == DT_LNK)) {
        const bool replaced = !found.was || !has_inode(found.was, entry->inode);

        if (changed_since(search, entry, replaced ? 0 : work->prepared - COARSE_TIME_MS))
            add(search, found, true);
    }
}

static bool visit(void *context, const struct tree_entry *entry)
{
    struct change_search *search = context;
    const struct listed *was = listing_find(&search->found->snapshot, entry->path);

    if (was && is_dir(was->value) == (entry->type == DT_DIR) &&
        (entry->type == DT_DIR || entry->type == DT_REG || entry->type == DT_LNK))
        search->seen[was - search->found->snapshot.items.at] = true;
    if (search->area->upper && was && *was->value == WAS_IGNORED_DIR)
        enter(&search->ignored, entry->path);
    if (search->area->upper)
        find_hidden(search, entry);
    if (entry->type == DT_DIR)
        return visit_dir(search, entry, was ? was->value : NULL);
    visit_file(search, entry);
    return false;
}

static void add_missing(struct change_search *search)
{
    const struct listing *snapshot = &search->found->snapshot;

    buf_truncate(&search->ignored, 0);
    buf_truncate(&search->repository, 0);
    for (size_t i = 0; i < snapshot->items.count; i++) {
        const struct listed *was = &snapshot->items.at[i];

        if (search->seen[i] || *was->value == WAS_DIR || *was->value == WAS_BARE)
            continue;
        const struct candidate gone = describe(search, was->name, DT_REG);
        if (gone.git)
            continue;
        if (*was->value == WAS_IGNORED_DIR || (gone.ignored && !gone.obeyed))
            note_ignored(search, was->name);
        else
            add(search, gone, false);
    }
}

bool candidates_find(struct work *work, int64_t area, struct candidates *out, struct err *err)
{
    const struct area *place = &work->areas.at[area];
    AUTO_FREE char *dir = work_side(work, area, "");

    if (place->searched && !listing_load(dir, "listing", &out->snapshot, err))
        return false;
    AUTO_FREE bool *seen = xcalloc(out->snapshot.items.count + 1, sizeof *seen);
    json_auto_t *deleted = json_object();
    struct change_search search = {work, area, place,  place->upper ?: place->root,
                                   out,  seen, deleted};
    if (access(search.walked, R_OK | X_OK) < 0)
        (void)chmod(search.walked, S_IRWXU);
    if (!tree_walk(search.walked, "", visit, &search))
        texts_note(&work->notes, "some directories in %s could not be read, and were not checked",
                   place->root);
    if (!place->upper)
        add_missing(&search);
    buf_drop(&search.ignored);
    buf_drop(&search.repository);
    return true;
}
