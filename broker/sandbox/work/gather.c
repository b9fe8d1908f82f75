#include "broker/sandbox/work/gather.h"

#include "broker/sandbox/git/loose.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/work/baseline.h"
#include "broker/sandbox/work/candidates.h"
#include "broker/sandbox/work/obeyed.h"
#include "broker/sandbox/work/users_changes.h"

#include <unistd.h>

/* A file past these limits is listed, but its new contents cannot be shown. */
enum { KEPT_FILES_MAX = 20000, KEPT_BYTES_MAX = 512 << 20, KEPT_FILE_MAX = 32 << 20 };

struct gathering {
    struct work *work;
    int64_t number;
    const struct area *area;
    const char *now; /* where the agent's files are */
    char *saved, *before, *after;
    struct candidates found;
    struct listing ignored;       /* of the new files */
    struct work *earlier;         /* the layer's last run, or NULL */
    struct listing earlier_files; /* the index of each of its changes, by the host's path */
    int64_t files_left, bytes_left;
};

static void gathering_drop(struct gathering *job)
{
    free(job->saved);
    free(job->before);
    free(job->after);
    candidates_drop(&job->found);
    listing_drop(&job->ignored);
    work_drop(&job->earlier);
    listing_drop(&job->earlier_files);
}

/* The part of a path in the area that lies in this source; NULL if it is another's. */
static const char *path_in(const struct gathering *job, const struct mirror *source,
                           const char *path)
{
    AUTO_FREE char *full = path_join(job->area->root, NULL, path);

    return baseline_of(job->work, full) == source
               ? path + strlen(path) - strlen(path_within(full, source->checkout) + 1)
               : NULL;
}

static const char *entry_of(const char *was)
{
    return was && *was == WAS_IN_GIT ? strchr(was, ' ') + 1 : NULL;
}

/* Completes the snapshot's copies with what git holds of the candidates. */
static void fetch_from(struct gathering *job, const struct mirror *source)
{
    const struct listing *snapshot = &job->found.snapshot;
    const char *prefix = path_within(source->checkout, job->area->root);
    AUTO_FREE char *dir = work_side(job->work, job->number, "fetched");
    AUTO(listing) entries = {0};
    const char *path;

    for (size_t i = 0; i < job->found.list.count; i++) {
        const struct candidate *one = &job->found.list.at[i];

        if (entry_of(one->was) && !tree_has(job->saved, one->path) &&
            (path = path_in(job, source, one->path)))
            listing_put(&entries, path, entry_of(one->was));
    }
    const size_t wanted = entries.items.count;
    for (size_t i = 0; wanted && i < snapshot->items.count; i++) {
        const struct listed *was = &snapshot->items.at[i];

        if (strstr(was->name, ".gitattributes") && entry_of(was->value) &&
            (path = path_in(job, source, was->name)))
            listing_put(&entries, path, entry_of(was->value));
    }
    if (wanted)
        baseline_fetch(job->work, source, &entries, dir);
    for (size_t i = 0; i < wanted; i++) {
        AUTO_FREE char *full = text_format("%s/%s", prefix, entries.items.at[i].name);
        (void)!tree_move(dir, entries.items.at[i].name, job->saved, full + 1, IGNORE_ERR);
    }
    (void)!tree_remove("/", dir + 1, IGNORE_ERR);
}

/* A file that has been added all the same is not ignored. */
static void find_ignored(struct gathering *job, const struct mirror *source)
{
    const char *prefix = path_within(source->checkout, job->area->root);
    AUTO_FREE char *layer = text_format("%s%s", job->now, prefix);
    AUTO(listing) ignored = {0}, end = {0};
    AUTO(buf) paths = {0};
    const char *path;

    for (size_t i = 0; i < job->found.list.count; i++) {
        const struct candidate *one = &job->found.list.at[i];

        if (!one->was && one->exists && !one->ignored && (path = path_in(job, source, one->path)))
            buf_add(&paths, path, strlen(path) + 1);
    }
    if (!paths.len || !mirror_load(&job->work->mirrors, source, "end", &end, IGNORE_ERR))
        return;
    baseline_find_ignored(job->work, source, source->checkout, &paths, &ignored);
    if (job->area->upper)
        baseline_find_ignored(job->work, source, layer, &paths, &ignored);
    for (size_t i = 0; i < ignored.items.count; i++) {
        AUTO_FREE char *entry = text_format("%c%s", STATE_INDEX, ignored.items.at[i].name);
        AUTO_FREE char *full = text_format("%s/%s", prefix, ignored.items.at[i].name);

        listing_put(&job->ignored, full + 1, listing_get(&end, entry) ? "added" : "");
    }
}

static bool is_ignored(const struct gathering *job, const struct candidate *one)
{
    AUTO_FREE char *full = path_join(job->area->root, NULL, one->path);

    return one->ignored || one->in_repository ||
           text_equal(listing_get(&job->ignored, one->path), "") ||
           (!one->was && !baseline_of(job->work, full) && obeyed_in_dependencies(one->path));
}

/* How many directories above the file are missing on the side that lacks it. */
static int64_t count_new_dirs(const struct gathering *job, const struct file_change *change)
{
    AUTO_FREE char *dir = xstrdup(change->path);
    int64_t count = 0;
    struct stat info;

    for (char *slash; change->had != change->has && (slash = strrchr(dir, '/')); count++) {
        *slash = '\0';
        const char *was = listing_get(&job->found.snapshot, dir);
        if (change->has ? was && (*was == WAS_DIR || *was == WAS_IGNORED_DIR)
                        : tree_stat(job->now, dir, &info) && S_ISDIR(info.st_mode))
            break;
    }
    return count;
}

static void note_ignored(struct gathering *job, const struct file_change *change)
{
    AUTO_FREE char *full = work_path(job->work, change);

    for (int64_t i = 0; i < change->new_dirs; i++)
        path_up(full);
    texts_note(&job->work->ignored, "%s", work_shown(job->work, full));
}

/* In a layer that is used again, "before" is before its first run. False for a file that an earlier
 * run left as it found it. */
static bool inherit(struct gathering *job, struct file_change *change)
{
    AUTO_FREE char *full = work_path(job->work, change);
    const char *index = listing_get(&job->earlier_files, full);
    struct stat info;

    if (!index)
        return !tree_stat(job->now, change->path, &info) ||
               tree_changed_at(&info) >= job->work->started;
    const struct file_change *old = &job->earlier->files.at[strtoull(index, NULL, 10)];
    AUTO_FREE char *before = work_side(job->earlier, old->area, "a");
    change->had = old->had;
    if (!old->saved_before || !tree_copy(before, old->path, job->saved, change->path, IGNORE_ERR))
        (void)!tree_remove(job->saved, change->path, IGNORE_ERR);
    return true;
}

static bool keep_copy(struct gathering *job, const char *path, bool always)
{
    struct stat info;

    if (!tree_stat(job->now, path, &info) ||
        (!always && (info.st_size > KEPT_FILE_MAX || job->files_left-- <= 0 ||
                     (job->bytes_left -= info.st_size) < 0)))
        return false;
    return tree_copy(job->now, path, job->after, path, IGNORE_ERR) && tree_has(job->after, path);
}

/* Without a copy to compare with, only a file's inode and time tell. */
static bool has_changed(const struct gathering *job, const struct file_change *change)
{
    struct stat info;

    if (!change->had || !change->has)
        return change->had != change->has;
    if (change->saved_before)
        return !tree_same(job->saved, job->now, change->path);
    if (job->area->upper)
        return !tree_same(job->area->root, job->now, change->path);
    const char *was = listing_get(&job->found.snapshot, change->path);
    return !tree_stat(job->now, change->path, &info) || !was ||
           tree_changed_at(&info) >= job->work->started ||
           strtoull(was + 1, NULL, 10) != info.st_ino;
}

/* Whether the directory above a path's first hidden name, or above its last, no longer exists. */
static bool project_is_gone(const struct gathering *job, const char *path)
{
    const char *end = *path == '.' ? NULL : strstr(path, "/.") ?: strrchr(path, '/');
    AUTO_FREE char *dir = end ? xstrndup(path, (size_t)(end - path)) : NULL;

    return dir && !tree_has(job->now, dir);
}

/* What the user tracks shows in their own review. All else is judged once git's state is known. */
static bool must_go_aside(const struct gathering *job, const struct candidate *one)
{
    AUTO_FREE char *full = path_join(job->area->root, NULL, one->path);

    if (one->git || !one->obeyed)
        return one->git > GIT_INERT;
    if (held_obeyed(&job->work->held, full))
        return true;
    /* There is no use in bringing back the settings of a directory that has been deleted. */
    if (!one->exists && project_is_gone(job, one->path))
        return false;
    return !one->was || (*one->was != WAS_IN_GIT && *one->was != WAS_TRACKED);
}

/* The agent had a stand-in throughout, so a change to the original is the user's. */
static bool was_covered(const struct gathering *job, const struct candidate *one)
{
    AUTO_FREE char *full = one->obeyed ? path_join(job->area->root, NULL, one->path) : NULL;
    const struct held_path *held = full ? held_obeyed(&job->work->held, full) : NULL;

    return held && held->kind == HELD_OBEYED && held->inode == held_identity(held->path);
}

static void add_change(struct gathering *job, const struct candidate *one)
{
    const bool layered = job->area->upper != NULL, guarded = one->obeyed || one->git > GIT_INERT;
    struct stat lower;
    struct file_change change = {
        job->number,
        one->path,
        .has = one->exists,
        .git = one->git,
        .obeyed = one->obeyed,
        .had =
            one->was || (layered && (one->ignored || !job->area->searched) &&
                         tree_stat(job->area->root, one->path, &lower) && !S_ISDIR(lower.st_mode)),
        .quiet = !guarded && is_ignored(job, one),
        .in_place = !layered,
    };

    if (was_covered(job, one) || (job->earlier && !inherit(job, &change)))
        return;
    change.saved_before = change.had && tree_has(job->saved, one->path);
    change.new_dirs = count_new_dirs(job, &change);
    if (!has_changed(job, &change))
        return;
    if (change.quiet && !layered) {
        note_ignored(job, &change);
        return;
    }
    if (change.saved_before)
        change.saved_before = tree_move(job->saved, one->path, job->before, one->path, IGNORE_ERR);
    AUTO_FREE char *full = work_path(job->work, &change);
    change.vouched = one->obeyed && !held_obeyed(&job->work->held, full) && !one->was &&
                     !one->ignored && !obeyed_is_personal(one->path) &&
                     !listing_get(&job->ignored, one->path);
    if (!layered && must_go_aside(job, one))
        change.in_place = false;
    else if (change.has && !change.quiet)
        change.saved_after = keep_copy(job, one->path, guarded);
    ARRAY_ADD(&job->work->files, change);
}

static void say_stuck(struct gathering *job, struct file_change *change, const struct err *err)
{
    AUTO_FREE char *path = work_path(job->work, change);

    texts_note(&job->work->notes, "look at %s before you use the checkout: %s", path, err->message);
}

/* All go out before any original comes back, since a link may stand in place of a directory. */
static void set_aside(struct gathering *job, size_t first)
{
    struct work *work = job->work;
    struct err err;

    for (size_t i = first; i < work->files.count; i++) {
        struct file_change *change = &work->files.at[i];

        if (change->in_place || !change->has)
            continue;
        if (!tree_move(job->now, change->path, job->after, change->path, &err))
            say_stuck(job, change, &err);
        change->saved_after = tree_has(job->after, change->path);
        if (!change->git)
            tree_prune(job->now, change->path, change->new_dirs);
    }
    for (size_t i = first; i < work->files.count; i++) {
        struct file_change *change = &work->files.at[i];

        if (!change->in_place && change->saved_before &&
            !tree_copy(job->before, change->path, job->now, change->path, &err))
            say_stuck(job, change, &err);
    }
}

static void check_bare(struct gathering *job)
{
    struct work *work = job->work;

    for (size_t i = 0; i < job->found.heads.count; i++) {
        const char *head = job->found.heads.at[i];
        AUTO_FREE char *mark = text_format("%s" BARE_MARK, head);
        AUTO_FREE char *path = path_join(job->now, NULL, head), *dir = xstrdup(path);

        if (path_up(dir) && loose_is_bare(dir) &&
            loose_bare_is_harmful(&work->mirrors.tools, dir,
                                  listing_get(&job->found.snapshot, mark) != NULL, work->started))
            held_displace(job->now, head, path, work->dir, &work->notes);
    }
}

static void load_earlier(struct gathering *job)
{
    if (!job->work->earlier)
        return;
    job->earlier = work_new(job->work->earlier);
    if (!work_load(job->earlier, IGNORE_ERR)) {
        work_drop(&job->earlier);
        return;
    }
    for (size_t i = 0; i < job->earlier->files.count; i++) {
        AUTO_FREE char *path = work_path(job->earlier, &job->earlier->files.at[i]);
        listing_put(&job->earlier_files, path, integer_format((int64_t)i).text);
    }
    listing_sort(&job->earlier_files);
}

static void gather_area(struct work *work, int64_t number)
{
    const struct area *area = &work->areas.at[number];
    const size_t first = work->files.count;
    AUTO(gathering) job = {
        work,
        number,
        area,
        area->upper ?: area->root,
        work_side(work, number, "saved"),
        work_side(work, number, "a"),
        work_side(work, number, "b"),
        .files_left = KEPT_FILES_MAX,
        .bytes_left = KEPT_BYTES_MAX,
    };
    struct err err;

    if (!candidates_find(work, number, &job.found, &err)) {
        texts_note(&work->notes, "the changes in %s are not known: %s", area->root, err.message);
        return;
    }
    load_earlier(&job);
    for (size_t i = 0; job.found.list.count && i < work->mirrors.all.count; i++) {
        struct mirror *source = work->mirrors.all.at[i];

        if (!source->has_baseline || !path_within(source->checkout, area->root))
            continue;
        if (!area->upper)
            users_changes_discount(work, source, area->root, job.saved, &job.found);
        fetch_from(&job, source);
        find_ignored(&job, source);
    }
    listing_sort(&job.ignored);
    for (size_t i = 0; i < job.found.list.count; i++)
        add_change(&job, &job.found.list.at[i]);
    if (area->upper)
        return;
    set_aside(&job, first);
    check_bare(&job);
}

void gather_files(struct work *work)
{
    for (size_t i = 0; i < work->areas.count; i++)
        if (work->areas.at[i].searched || work->areas.at[i].upper)
            gather_area(work, (int64_t)i);
}
