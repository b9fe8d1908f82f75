#include "broker/sandbox/work/settle.h"

#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"
#include "broker/sandbox/work/obeyed.h"

#include <fcntl.h>
#include <unistd.h>

/* One version of a file. */
struct version {
    const char *dir;
    bool exists, saved;
};

char *settle_agents_side(const struct work *work, const struct file_change *change)
{
    const char *upper = work->areas.at[change->area].upper;

    return upper && change->has && !change->saved_after ? xstrdup(upper)
                                                        : work_side(work, change->area, "b");
}

static bool is_known(struct version version)
{
    return version.saved || !version.exists;
}

static bool is_regular(const char *root, const char *path)
{
    struct stat info;

    return tree_stat(root, path, &info) && S_ISREG(info.st_mode);
}

/* Git keeps only whether a file may be run, so the other permissions stay as the user has them. */
static bool put(const char *root, const struct file_change *change, struct version to,
                struct err *err)
{
    AUTO_FREE char *file = path_join(root, NULL, change->path);
    struct stat was, now;
    const bool existed = tree_stat(root, change->path, &was);

    if (!to.exists) {
        if (existed && !S_ISDIR(was.st_mode) && !tree_remove(root, change->path, err))
            return false;
        tree_prune(root, change->path, change->new_dirs);
        return true;
    }
    if (!tree_copy(to.dir, change->path, root, change->path, err))
        return false;
    if (!tree_stat(root, change->path, &now) || !S_ISREG(now.st_mode))
        return true;
    if (existed && S_ISREG(was.st_mode) && !((was.st_mode ^ now.st_mode) & S_IXUSR))
        (void)chmod(file, was.st_mode & ACCESSPERMS);
    /* With its old time, `make` would take the file for built. */
    (void)utimensat(AT_FDCWD, file, NULL, AT_SYMLINK_NOFOLLOW);
    return true;
}

static enum settled merge(const struct work *work, const char *root, const char *path,
                          struct version from, struct version to, struct err *err)
{
    AUTO_FREE char *ours = path_join(root, NULL, path), *base = path_join(from.dir, NULL, path);
    AUTO_FREE char *theirs = path_join(to.dir, NULL, path);
    AUTO(buf) merged = {0};
    struct stat info;

    if (!from.saved || !is_regular(root, path) || !is_regular(from.dir, path) ||
        !is_regular(to.dir, path) || !tree_stat(root, path, &info) ||
        !git_run(&(struct git){&work->mirrors.tools, .plain = true},
                 (struct git_io){.output = &merged}, err, "merge-file", "-q", "-p", ours, base,
                 theirs, NULL))
        return UNSETTLED_CONFLICT;
    if (!tree_write(root, path, buf_reader(&merged), err))
        return UNSETTLED_FAILED;
    (void)chmod(ours, info.st_mode & ACCESSPERMS);
    return SETTLED_BY_MERGE;
}

static enum settled settle(const struct work *work, struct file_change *change, bool agents,
                           struct err *err)
{
    const struct area *area = &work->areas.at[change->area];
    AUTO_FREE char *before_dir = work_side(work, change->area, "a");
    AUTO_FREE char *after_dir = settle_agents_side(work, change);
    const struct version before = {before_dir, change->had, change->saved_before};
    const struct version after = {after_dir, change->has,
                                  change->saved_after || (change->has && area->upper)};
    const struct version from = agents ? before : after, to = agents ? after : before;
    struct stat now;

    if (!is_known(to))
        return UNSETTLED_NO_COPY;
    if (tree_same(area->root, to.dir, change->path))
        return SETTLED;
    /* Where there is no copy to compare with, the file's time tells whether the user touched it. */
    const bool untouched =
        is_known(from) ? tree_same(area->root, from.dir, change->path)
                       : tree_stat(area->root, change->path, &now) &&
                             tree_changed_at(&now) <= (agents ? work->first_started : work->ended);
    if (!untouched)
        return merge(work, area->root, change->path, from, to, err);
    /* So that `chit keep` can bring it back. */
    if (!agents && !is_known(after) &&
        !(change->saved_after = tree_move(area->root, change->path, after.dir, change->path, err)))
        return UNSETTLED_FAILED;
    /* An ignored file of the user's, which the agent replaced or deleted in its layer. */
    if (agents && !is_known(before) && !obeyed_in_dependencies(change->path) && !change->git &&
        !(change->saved_before =
              tree_move(area->root, change->path, before.dir, change->path, err)))
        return UNSETTLED_FAILED;
    return put(area->root, change, to, err) ? SETTLED : UNSETTLED_FAILED;
}

enum settled settle_file(const struct work *work, struct file_change *change, bool agents,
                         struct err *err)
{
    const enum settled result =
        change->in_place == agents ? SETTLED : settle(work, change, agents, err);

    if (result <= SETTLED_BY_MERGE)
        change->in_place = agents;
    return result;
}
