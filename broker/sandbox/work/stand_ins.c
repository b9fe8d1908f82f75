#include "broker/sandbox/work/stand_ins.h"

#include "broker/sandbox/git/loose.h"
#include "broker/sandbox/path.h"

#include <dirent.h>
#include <unistd.h>

struct stand_in_walk {
    struct work *work;
    const char *held; /* the host's path */
    char *copies, *originals;
    struct listing paths;
};

static void stand_in_walk_drop(struct stand_in_walk *walk)
{
    free(walk->copies);
    free(walk->originals);
    listing_drop(&walk->paths);
}

static struct stand_in_walk walk_of(struct work *work, const struct held_path *held)
{
    return (struct stand_in_walk){work, held->path, text_format("%s/" STAND_INS, work->dir),
                                  text_format("%s/" ORIGINALS, work->dir)};
}

static bool move_in(void *context, const struct tree_entry *entry)
{
    const struct stand_in_walk *walk = context;
    AUTO_FREE char *name = text_format("/%s", entry->path);

    /* A whole repository could not be checked before `git status` enters it. */
    if (strcasecmp(entry->name, ".git") == 0 && entry->type == DT_REG)
        return false;
    if (strcasecmp(entry->name, ".git") == 0 || tree_has("/", entry->path) ||
        !tree_move(walk->copies, entry->path, "/", entry->path, IGNORE_ERR))
        held_displace(walk->copies, entry->path, name, walk->work->dir, &walk->work->notes);
    return false;
}

void stand_ins_move_submodules(struct work *work)
{
    for (size_t i = 0; i < work->held.list.count; i++) {
        AUTO(stand_in_walk) walk = walk_of(work, &work->held.list.at[i]);
        AUTO_FREE char *copy = text_format("%s%s", walk.copies, walk.held);

        if (work->held.list.at[i].kind != HELD_SUBMODULE || chmod(copy, S_IRWXU) < 0 ||
            tree_is_empty(copy))
            continue;
        texts_note(&work->repositories, "%s", work_shown(work, walk.held));
        (void)tree_walk(walk.copies, walk.held + 1, move_in, &walk);
    }
}

static bool list_file(void *context, const struct tree_entry *entry)
{
    if (entry->type == DT_DIR)
        tree_unlock(entry);
    else
        listing_put(context, entry->path, "");
    return true;
}

static bool has_file(const char *root, const char *path)
{
    struct stat info;

    return tree_stat(root, path, &info) && (S_ISREG(info.st_mode) || S_ISLNK(info.st_mode));
}

static bool is_listed(const struct work *work, int64_t area, const char *path)
{
    for (size_t i = 0; i < work->files.count; i++)
        if (work->files.at[i].area == area && text_equal(work->files.at[i].path, path))
            return true;
    return false;
}

/* `path` is the host's, without its first slash. */
static void add_change(const struct stand_in_walk *walk, const char *path, enum git_file git)
{
    struct work *work = walk->work;
    AUTO_FREE char *full = text_format("/%s", path);
    struct file_change change = {.had = has_file(walk->originals, path),
                                 .has = has_file(walk->copies, path),
                                 .git = git,
                                 .obeyed = !git};

    while (!path_within(full, work->areas.at[change.area].root))
        if (++change.area == (int64_t)work->areas.count)
            return;
    const char *rest = path_within(full, work->areas.at[change.area].root);
    if (!*rest || (!change.had && !change.has) || tree_same(walk->originals, walk->copies, path))
        return;
    /* The host replaced the original during the run, and that version has been set aside. */
    if (is_listed(work, change.area, rest + 1)) {
        held_displace(walk->copies, path, full, work->dir, &work->notes);
        return;
    }
    AUTO_FREE char *before = work_side(work, change.area, "a");
    AUTO_FREE char *after = work_side(work, change.area, "b");
    change.path = arena_text(&work->arena, rest + 1);
    change.saved_before =
        change.had && tree_move(walk->originals, path, before, change.path, IGNORE_ERR);
    change.saved_after =
        change.has && tree_move(walk->copies, path, after, change.path, IGNORE_ERR);
    ARRAY_ADD(&work->files, change);
}

void stand_ins_gather(struct work *work)
{
    for (size_t i = 0; i < work->held.list.count; i++) {
        AUTO(stand_in_walk) walk = walk_of(work, &work->held.list.at[i]);
        AUTO_FREE char *dot_git = text_format("%s/.git", walk.held + 1);

        if (work->held.list.at[i].kind == HELD_SUBMODULE)
            add_change(&walk, dot_git, GIT_POINTER);
        if (work->held.list.at[i].kind != HELD_OBEYED)
            continue;
        listing_put(&walk.paths, walk.held + 1, "");
        (void)tree_walk(walk.copies, walk.held + 1, list_file, &walk.paths);
        (void)tree_walk(walk.originals, walk.held + 1, list_file, &walk.paths);
        listing_sort(&walk.paths);
        for (size_t k = 0; k < walk.paths.items.count; k++)
            add_change(&walk, walk.paths.items.at[k].name, GIT_NOT);
    }
    for (size_t i = work->held.made.count; i-- > 0;)
        (void)rmdir(work->held.made.at[i]);
}
