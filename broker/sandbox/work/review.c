#include "broker/sandbox/work/review.h"

#include "base/clock.h"
#include "broker/sandbox/git/adopt.h"
#include "broker/sandbox/git/git_sync.h"
#include "broker/sandbox/git/loose.h"
#include "broker/sandbox/layer.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/work/admit.h"
#include "broker/sandbox/work/layer_keep.h"
#include "broker/sandbox/work/settle.h"
#include "broker/sandbox/work/shelf.h"

#include <unistd.h>

void decided_drop(struct decided *decided)
{
    texts_drop(&decided->problems);
    texts_drop(&decided->remarks);
}

static void settle_one(struct work *work, struct file_change *change, bool agents,
                       struct decided *out)
{
    AUTO_FREE char *path = work_path(work, change);
    AUTO_FREE char *side =
        agents ? settle_agents_side(work, change) : work_side(work, change->area, "a");
    const char *shown = work_shown(work, path);
    const bool was_due = change->in_place != agents;
    struct err err;
    const enum settled result = settle_file(work, change, agents, &err);

    if (result == SETTLED_BY_MERGE)
        texts_note(&out->remarks, "%s also has your own changes", shown);
    else if (result == UNSETTLED_CONFLICT && (agents ? change->has : change->had))
        texts_note(&out->problems,
                   "%s stays, since you have changed it too; the %s version is %s/%s", shown,
                   agents ? "agent's" : "earlier", side, change->path);
    else if (result == UNSETTLED_CONFLICT)
        texts_note(&out->problems, "%s is not removed, since you have changed it too", shown);
    else if (result == UNSETTLED_NO_COPY)
        texts_note(&out->problems, "%s stays, since it was past the limits for a copy", shown);
    else if (result == UNSETTLED_FAILED)
        texts_note(&out->problems, "%s", err.message);
    out->files += was_due && result <= SETTLED_BY_MERGE && !change->git;
    change->kept |= agents && result <= SETTLED_BY_MERGE;
}

static bool is_named(const struct work *work, const struct file_change *change, const char *named)
{
    AUTO_FREE char *path = work_path(work, change);

    return path_within(path, named) &&
           (change->git <= GIT_INERT ||
            strcasestr(path_within(named, work->areas.at[change->area].root) ?: "", "/.git"));
}

static bool is_chosen(const struct work *work, const struct file_change *change,
                      const struct texts *paths, bool agents)
{
    if (!agents)
        return !change->kept && !change->git;
    for (size_t i = 0; i < paths->count; i++)
        if (is_named(work, change, paths->at[i]))
            return true;
    return !paths->count && change->git <= GIT_INERT;
}

/* What goes is removed first, since a file may take a directory's place. */
static void settle_all(struct work *work, const struct texts *paths, bool agents,
                       struct decided *out)
{
    for (int exists = 0; exists <= 1; exists++) {
        for (size_t i = 0; i < work->files.count; i++) {
            struct file_change *change = &work->files.at[i];

            if ((agents ? change->has : change->had) == exists &&
                is_chosen(work, change, paths, agents))
                settle_one(work, change, agents, out);
        }
    }
}

static bool check_named(const struct work *work, const struct texts *paths, struct err *err)
{
    for (size_t k = 0; k < paths->count; k++) {
        size_t i = 0;

        while (i < work->files.count && !is_named(work, &work->files.at[i], paths->at[k]))
            i++;
        if (i == work->files.count)
            return err_set(
                err, ERR_NOT_FOUND,
                "`chit diff --stat` lists the files; one in a `.git` is kept only by its own name",
                "task %s changed nothing in %s", work->mirrors.task,
                work_shown(work, paths->at[k]));
    }
    return true;
}

/* What goes wrong with git is a problem; what merely stays behind is a remark. */
static void carry_git(struct work *work, enum carry_mode mode, struct decided *out)
{
    AUTO(texts) notes = {0};
    bool stuck = false;

    work->mirrors.notes = &notes;
    if (work->layer) {
        admit_git_files(work);
        adopt_mention_others(&work->mirrors);
    }
    const bool read = !work->stranded || mode == CARRY_BACK || sync_read_ends(&work->mirrors);
    const bool whole = sync_carry(&work->mirrors, mode, &stuck) && read;
    sync_tidy(&work->mirrors);
    work->mirrors.notes = &work->notes;
    if (mode != CARRY_BACK)
        work->stranded = !whole;
    for (size_t i = 0; i < notes.count; i++)
        if (!whole || (stuck && mode == CARRY_BACK))
            texts_note(&out->problems, "%s", notes.at[i]);
        else if (!texts_have(&work->notes, notes.at[i]))
            texts_note(&out->remarks, "%s", notes.at[i]);
}

/* Only the layer's last run knows all that is in it. */
static bool take_layer(const struct work *work, int *lock, struct err *err)
{
    if (work->stage == WORK_DISCARDED || !tree_has(work->layer, "changes"))
        return err_set(err, ERR_NOT_FOUND, "`chit diff` still shows what was in it",
                       "the layer %s is gone", work->layer);
    if (!shelf_has_layer(work))
        return err_set(err, ERR_CONFLICT, "name the last task that used it",
                       "a later run has gone on with the layer %s", work->layer);
    return layer_lock(work->layer, lock, err);
}

static bool has_held_git_files(const struct work *work)
{
    for (size_t i = 0; i < work->files.count; i++)
        if (work->files.at[i].git && !work->files.at[i].in_place)
            return true;
    return false;
}

static void keep_from_layer(struct work *work, const struct texts *paths, struct decided *out)
{
    /* Files' times may lag behind the clock. */
    const int64_t since = clock_wall() - SECOND_MS;
    AUTO(listing) dirs = {0};

    layer_note_dirs(work, &dirs);
    settle_all(work, paths, true, out);
    if (!paths->count)
        layer_keep_empty_dirs(work);
    layer_check_dirs(work, &dirs, since, &out->remarks);
    for (size_t i = 0; i < work->files.count; i++) {
        const struct file_change *change = &work->files.at[i];
        AUTO_FREE char *before = change->quiet && change->saved_before && change->in_place
                                     ? work_side(work, change->area, "a")
                                     : NULL;

        if (before)
            texts_note(&out->remarks, "the ignored files that it replaced or deleted are in %s",
                       before);
    }
}

bool work_keep(struct work *work, const struct texts *paths, struct decided *out, struct err *err)
{
    const bool in_layer = work->layer && work->stage != WORK_KEPT;
    AUTO_CLOSE int lock = -1;

    if (!check_named(work, paths, err) || (in_layer && !take_layer(work, &lock, err)))
        return false;
    if (in_layer)
        keep_from_layer(work, paths, out);
    else
        settle_all(work, paths, true, out);
    if (!paths->count && work->stage != WORK_KEPT) {
        carry_git(work, CARRY_FINAL, out);
        if (has_held_git_files(work))
            texts_note(&out->remarks, "what git would obey in the agent's own repositories is kept "
                                      "only when you name it; `chit diff` shows it");
        work->stage = out->problems.count ? WORK_GATHERED : WORK_KEPT;
    }
    /* Saved first, since it says where the user's replaced files are. */
    shelf_put_away(work);
    return !in_layer || work->stage != WORK_KEPT || layer_remove_work(work, err);
}

static bool lacks_copies(const struct work *work)
{
    for (size_t i = 0; i < work->files.count; i++)
        if (work->files.at[i].had && !work->files.at[i].saved_before)
            return true;
    return work->ignored.count > 0;
}

bool work_discard(struct work *work, struct decided *out, struct err *err)
{
    AUTO_CLOSE int lock = -1;

    if (work->stage == WORK_KEPT)
        return err_set(err, ERR_CONFLICT, "`chit diff | git apply --reverse` takes the files back",
                       "the work of task %s has been kept", work->mirrors.task);
    if (!work->layer) {
        settle_all(work, &(struct texts){0}, false, out);
        work->mirrors.keeps_stashes = lacks_copies(work);
        carry_git(work, CARRY_BACK, out);
    } else if (work->stage == WORK_GATHERED && tree_has(work->layer, "changes") &&
               (!take_layer(work, &lock, err) || !layer_remove_work(work, err))) {
        return false;
    }
    work->stage = WORK_DISCARDED;
    shelf_put_away(work);
    return true;
}
