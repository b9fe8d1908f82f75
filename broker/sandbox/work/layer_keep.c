#include "broker/sandbox/work/layer_keep.h"

#include "broker/sandbox/git/loose.h"
#include "broker/sandbox/path.h"

#include <dirent.h>
#include <unistd.h>

void layer_note_dirs(const struct work *work, struct listing *out)
{
    AUTO(listing) dirs = {0};

    for (size_t i = 0; i < work->files.count; i++) {
        const struct file_change *change = &work->files.at[i];
        AUTO_FREE char *dir = work_path(work, change);

        while (!change->git && path_up(dir) && path_within(dir, work->areas.at[change->area].root))
            listing_put(&dirs, dir, "");
    }
    listing_sort(&dirs);
    for (size_t i = 0; i < dirs.items.count; i++)
        listing_put(out, dirs.items.at[i].name, loose_is_bare(dirs.items.at[i].name) ? "bare" : "");
}

void layer_check_dirs(struct work *work, const struct listing *dirs, int64_t since,
                      struct texts *notes)
{
    for (size_t i = 0; i < dirs->items.count; i++) {
        const char *dir = dirs->items.at[i].name;
        AUTO_FREE char *head = path_join(dir, NULL, "HEAD");

        if (tree_has("/", head + 1) && loose_is_bare(dir) &&
            loose_bare_is_harmful(&work->mirrors.tools, dir, *dirs->items.at[i].value, since))
            held_displace("/", head + 1, head, work->dir, notes);
    }
}

static bool make_if_empty(void *context, const struct tree_entry *entry)
{
    const struct area *area = context;
    AUTO_FREE char *dir = path_join(area->upper, NULL, entry->path);

    if (entry->type == DT_DIR && tree_is_empty(dir))
        (void)!tree_make_dir(area->root, entry->path, IGNORE_ERR);
    return true;
}

void layer_keep_empty_dirs(const struct work *work)
{
    for (size_t i = 0; i < work->areas.count; i++)
        (void)tree_walk(work->areas.at[i].upper, "", make_if_empty, &work->areas.at[i]);
}

static bool remove_in_layer(const struct work *work, const char *path, struct err *err)
{
    const char *inside = path_within(path, work->layer) + 1;
    const bool removed = tree_remove(work->layer, inside, err);

    tree_prune(work->layer, inside, INT64_MAX);
    return removed;
}

bool layer_remove_work(const struct work *work, struct err *err)
{
    static const char *const passing[] = {"git", "states", "empty", "shallow"};

    for (size_t i = 0; i < work->areas.count; i++)
        if (!remove_in_layer(work, work->areas.at[i].upper, err))
            return false;
    for (size_t i = 0; i < work->mirrors.all.count; i++) {
        if (!remove_in_layer(work, work->mirrors.all.at[i]->root, err))
            return false;
        mirror_forget(&work->mirrors, work->mirrors.all.at[i]);
    }
    for (size_t i = 0; i < COUNT(passing) && !tree_has(work->layer, "changes"); i++)
        if (!tree_remove(work->layer, passing[i], err))
            return false;
    (void)rmdir(work->layer);
    return true;
}
