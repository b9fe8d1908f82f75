#include "broker/sandbox/work/snapshot.h"

#include "broker/sandbox/git/gitdirs.h"
#include "broker/sandbox/git/loose.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/work/baseline.h"
#include "broker/sandbox/work/obeyed.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

/* Copies take time at every start. A file past these limits is listed, but cannot be put back. */
enum { COPIED_FILES_MAX = 5000, COPIED_BYTES_MAX = 256 << 20, COPIED_FILE_MAX = 32 << 20 };

/* A checkout that the walk is in. */
struct open_source {
    char *prefix; /* its path in the area, with a slash unless it is empty */
    struct listing known;
};

struct snapshot {
    struct work *work;
    int64_t area;
    const char *root;
    char *saved;
    struct survey *survey;
    struct listing listing;
    ARRAY(struct open_source) sources; /* the innermost is the last */
    struct buf ignored;                /* the ignored directory that the walk was last in */
    struct buf value;
    int64_t files_left, bytes_left;
    struct err *err;
    bool failed;
};

static void close_source(struct snapshot *snapshot)
{
    struct open_source *source = &snapshot->sources.at[--snapshot->sources.count];

    free(source->prefix);
    listing_drop(&source->known);
}

static void snapshot_drop(struct snapshot *snapshot)
{
    while (snapshot->sources.count)
        close_source(snapshot);
    free(snapshot->sources.at);
    free(snapshot->saved);
    listing_drop(&snapshot->listing);
    buf_drop(&snapshot->ignored);
    buf_drop(&snapshot->value);
}

static bool holds(const char *dir, const char *root, const char *path)
{
    const char *rest = path_within(dir, root);

    return rest && *rest && path_within(path, rest + 1);
}

bool snapshot_is_obeyed(const struct work *work, int64_t area, const char *path)
{
    const char *root = work->areas.at[area].root;

    for (size_t i = 0; i < work->held.list.count; i++)
        if (held_kind_is_obeyed(work->held.list.at[i].kind) &&
            holds(work->held.list.at[i].path, root, path))
            return true;
    for (size_t i = 0; i < work->held.linked.count; i++)
        if (holds(work->held.linked.at[i], root, path))
            return true;
    return obeyed_matches(path);
}

bool snapshot_is_mirrored(const struct work *work, const char *path, ino_t inode)
{
    for (size_t i = 0; i < work->held.list.count; i++) {
        const struct held_path *held = &work->held.list.at[i];

        if (held->kind == HELD_GIT_DIR && text_equal(held->path, path) &&
            (!inode || held->inode == (int64_t)inode))
            return true;
    }
    return work->writable_git && !work->layer && text_equal(strrchr(path, '/'), "/.git");
}

static bool enter_checkout(struct snapshot *snapshot, const char *checkout, const char *path)
{
    if (!survey_checkout(snapshot->survey, checkout, snapshot->err))
        return false;
    AUTO(gitdirs) dirs = gitdirs_find(checkout);
    struct mirror *mirror = mirrors_find(&snapshot->work->mirrors, dirs.own);
    AUTO(listing) known = {0};

    /* Where git cannot tell, the files count as untracked. */
    if (!mirror || !text_equal(mirror->checkout, checkout) ||
        !baseline_open(snapshot->work, mirror, &known, IGNORE_ERR))
        return true;
    mirror->has_baseline = true;
    ARRAY_ADD(&snapshot->sources,
              (struct open_source){text_format("%s%s", path, *path ? "/" : ""), known});
    known = (struct listing){0};
    return true;
}

/* What git says of a path. Outside a checkout, only dependencies count as ignored. */
static const char *look_up(struct snapshot *snapshot, const struct tree_entry *entry)
{
    static const char ignored_dir[] = {WAS_IGNORED_DIR, '\0'}, untracked[] = {WAS_UNTRACKED, '\0'};

    for (; snapshot->sources.count; close_source(snapshot)) {
        const struct open_source *source = &snapshot->sources.at[snapshot->sources.count - 1];

        if (text_starts(entry->path, source->prefix))
            return listing_get(&source->known, entry->path + strlen(source->prefix)) ?: untracked;
    }
    return entry->type == DT_DIR && obeyed_in_dependencies(entry->name) ? ignored_dir : untracked;
}

static void put(struct snapshot *snapshot, const struct tree_entry *entry, char kind,
                const char *rest)
{
    buf_truncate(&snapshot->value, 0);
    buf_add_char(&snapshot->value, kind);
    buf_add_integer(&snapshot->value, (int64_t)entry->inode);
    buf_add_text(&snapshot->value, rest);
    listing_put(&snapshot->listing, entry->path, snapshot->value.data);
}

static void save(struct snapshot *snapshot, const struct tree_entry *entry, bool guarded)
{
    struct stat info;

    if (fstatat(entry->dir, entry->name, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
        info.st_size > COPIED_FILE_MAX ||
        (!guarded && (snapshot->files_left <= 0 || info.st_size > snapshot->bytes_left)))
        return;
    snapshot->files_left--;
    snapshot->bytes_left -= info.st_size;
    /* A file that cannot be read stays without a copy. A full disk must not go unnoticed. */
    if (!tree_copy(snapshot->root, entry->path, snapshot->saved, entry->path, snapshot->err))
        snapshot->failed = !text_starts(snapshot->err->message, "cannot read");
}

static bool visit_dir(struct snapshot *snapshot, const struct tree_entry *entry, bool in_ignored)
{
    AUTO_FREE char *dir = path_join(snapshot->root, NULL, entry->path);
    AUTO_FREE char *dot_git = text_format("%s/.git", entry->name);

    if (snapshot_is_mirrored(snapshot->work, dir, 0))
        return false;
    if (!in_ignored) {
        in_ignored =
            *look_up(snapshot, entry) == WAS_IGNORED_DIR || text_equal(entry->name, ".git");
        put(snapshot, entry, in_ignored ? WAS_IGNORED_DIR : WAS_DIR, "");
        buf_truncate(&snapshot->ignored, 0);
        buf_add_text(&snapshot->ignored, in_ignored ? entry->path : "");
    }
    if (faccessat(entry->dir, dot_git, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        snapshot->failed = !(in_ignored ? survey_ignored(snapshot->survey, dir, snapshot->err)
                                        : enter_checkout(snapshot, dir, entry->path));
    return !snapshot->failed;
}

/* A second walk would be needed to copy what a link leads to, so that is done here. */
static void follow_obeyed_link(struct snapshot *snapshot, const char *path)
{
    AUTO_FREE char *link = path_join(snapshot->root, NULL, path), *real = realpath(link, NULL);
    const char *rest = real ? path_within(real, snapshot->root) : NULL;

    if (!rest || !*rest || path_within(link, real) ||
        texts_have(&snapshot->work->held.linked, real))
        return;
    texts_add(&snapshot->work->held.linked, real, NULL);
    snapshot->failed =
        !tree_copy(snapshot->root, rest + 1, snapshot->saved, rest + 1, snapshot->err);
}

static void note_bare(struct snapshot *snapshot, const char *head)
{
    AUTO_FREE char *dir = path_join(snapshot->root, NULL, head);
    AUTO_FREE char *name = text_format("%s" BARE_MARK, head);

    if (path_up(dir) && loose_is_bare(dir))
        listing_put(&snapshot->listing, name, (char[]){WAS_BARE, '\0'});
}

static void visit_file(struct snapshot *snapshot, const struct tree_entry *entry, bool in_ignored)
{
    const enum git_file git = loose_classify(snapshot->root, entry->path, entry->type);
    const bool guarded =
        git ? git != GIT_INERT : snapshot_is_obeyed(snapshot->work, snapshot->area, entry->path);

    if (!git && text_equal(entry->name, "HEAD"))
        note_bare(snapshot, entry->path);
    if (in_ignored && !guarded)
        return;
    const char *known = in_ignored ? (char[]){WAS_IGNORED, '\0'} : look_up(snapshot, entry);
    put(snapshot, entry, *known, known + 1);
    if (guarded || *known == WAS_TRACKED || *known == WAS_UNTRACKED)
        save(snapshot, entry, guarded);
    if (guarded && !git && entry->type == DT_LNK && !snapshot->failed)
        follow_obeyed_link(snapshot, entry->path);
}

static bool visit(void *context, const struct tree_entry *entry)
{
    struct snapshot *snapshot = context;
    const bool in_ignored =
        snapshot->ignored.len && path_within(entry->path, snapshot->ignored.data);

    if (snapshot->failed)
        return false;
    if (entry->type == DT_DIR)
        return visit_dir(snapshot, entry, in_ignored);
    visit_file(snapshot, entry, in_ignored);
    return false;
}

bool snapshot_take(struct work *work, int64_t area, struct survey *survey, struct err *err)
{
    AUTO(snapshot) snapshot = {
        work,
        area,
        work->areas.at[area].root,
        work_side(work, area, "saved"),
        survey,
        .files_left = COPIED_FILES_MAX,
        .bytes_left = COPIED_BYTES_MAX,
        .err = err,
    };
    AUTO_FREE char *dir = work_side(work, area, "");

    if (!enter_checkout(&snapshot, snapshot.root, ""))
        return false;
    (void)tree_walk(snapshot.root, "", visit, &snapshot);
    listing_sort(&snapshot.listing);
    return !snapshot.failed && listing_save(&snapshot.listing, dir, "listing", err);
}
