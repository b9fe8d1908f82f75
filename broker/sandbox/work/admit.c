#include "broker/sandbox/work/admit.h"

#include "broker/sandbox/git/adopt.h"
#include "broker/sandbox/git/git_objects.h"
#include "broker/sandbox/git/gitdirs.h"
#include "broker/sandbox/git/loose.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/work/settle.h"

enum { ADMITTED_FILE_MAX = 1 << 20, TRACKED_CHECKS_MAX = 2000 };

/* One change that is being judged. */
struct applicant {
    struct work *work;
    struct file_change *change;
    const char *root;
    char *dir; /* on the host, that holds the file */
    struct buf text;
};

static void applicant_drop(struct applicant *applicant)
{
    free(applicant->dir);
    buf_drop(&applicant->text);
}

static void let_in(const struct applicant *applicant)
{
    (void)settle_file(applicant->work, applicant->change, true, IGNORE_ERR);
}

/* The filtered file becomes the version before, from which `chit keep` goes on. */
static void admit_settings(struct applicant *applicant)
{
    struct file_change *change = applicant->change;
    AUTO_FREE char *before_dir = work_side(applicant->work, change->area, "a");
    AUTO(buf) before = {0}, filtered = {0};
    const bool had = tree_read(applicant->root, change->path, ADMITTED_FILE_MAX, &before);

    if (loose_filter_settings(&applicant->work->mirrors.tools, had ? &before : NULL,
                              &applicant->text, applicant->dir, applicant->root, &filtered))
        let_in(applicant);
    else if (tree_write(applicant->root, change->path, buf_reader(&filtered), IGNORE_ERR) &&
             tree_copy(applicant->root, change->path, before_dir, change->path, IGNORE_ERR))
        change->had = change->saved_before = true;
}

static void admit_index(const struct applicant *applicant)
{
    let_in(applicant);
    if (!loose_index_is_sound(&applicant->work->mirrors.tools, applicant->dir))
        (void)settle_file(applicant->work, applicant->change, false, IGNORE_ERR);
}

/* It may point to a directory that has been checked, or that a mirror will fill. */
static void admit_pointer(const struct applicant *applicant)
{
    struct work *work = applicant->work;
    AUTO_FREE char *named = gitdirs_pointed(applicant->dir, buf_text(&applicant->text), "gitdir: ");
    AUTO_FREE char *target = xstrdup(named);

    if (!named)
        return;
    path_tidy(target);
    AUTO_FREE char *head = text_format("%s/HEAD", path_within(target, applicant->root) ?: "/");
    /* With a name before a `..`, a link of that name would lead git elsewhere. */
    const char *rest = named + (text_starts(named, applicant->dir) ? strlen(applicant->dir) : 0);
    while (text_starts(rest, "/../"))
        rest += strlen("/..");
    if (strstr(rest, "/.."))
        return;
    if (adopt_checkout(&work->mirrors, target, applicant->dir) ||
        (loose_stays_in(named, applicant->root) && loose_is_git_dir(applicant->root, head + 1)))
        let_in(applicant);
}

/* A clone of a repository in the sandbox borrows what that one does. It gets copies instead. */
static void admit_alternates(const struct applicant *applicant)
{
    const struct mirrors *mirrors = &applicant->work->mirrors;
    struct file_change *change = applicant->change;
    AUTO_FREE char *dir = text_format("%s/../..", applicant->dir);
    struct reader lines = buf_reader(&applicant->text);
    AUTO(buf) sources = {0};

    for (struct reader line; reader_field(&lines, '\n', &line);) {
        size_t i = 0;

        while (i < mirrors->lent.count && !reader_is(line, mirrors->lent.at[i + 1]))
            i += 2;
        if (i == mirrors->lent.count)
            return;
        buf_printf(&sources, "%s\n", mirrors->lent.at[i]);
    }
    if (change->had || !tree_write(applicant->root, change->path, buf_reader(&sources), IGNORE_ERR))
        return;
    change->in_place =
        git_run(&(struct git){&mirrors->tools, dir, .work_tree = "/nonexistent", .plain = true},
                (struct git_io){.slow = true}, IGNORE_ERR, "repack", "-a", "-d", "-q", NULL);
    (void)!tree_remove(applicant->root, change->path, IGNORE_ERR);
}

/* git-lfs writes its own hooks again, and those are then the same as the agent's. */
static void admit_lfs_hook(struct work *work, struct file_change *change)
{
    const char *root = work->areas.at[change->area].root;
    AUTO_FREE char *checkout = work_path(work, change), *side = settle_agents_side(work, change);
    char *inside = strstr(checkout + strlen(root), "/.git/hooks/");

    if (!inside)
        return;
    *inside = '\0';
    AUTO_FREE char *dir = path_join(checkout, NULL, ".git");
    if (tree_has(checkout, ".git/lfs") && !tree_has(checkout, ".git/hooks/pre-push"))
        objects_install_lfs_hooks(&work->mirrors.tools, checkout, dir);
    change->in_place = tree_same(root, side, change->path);
}

static void judge(struct work *work, struct file_change *change)
{
    AUTO_FREE char *side = settle_agents_side(work, change);
    AUTO(applicant) applicant = {work, change, work->areas.at[change->area].root,
                                 work_path(work, change)};
    const bool readable = tree_read(side, change->path, ADMITTED_FILE_MAX, &applicant.text);
    /* rerere leaves an empty list of conflicts behind. */
    const bool is_harmless =
        !change->has ||
        (readable && change->git == GIT_TABLES && loose_tables_are_sound(&applicant.text)) ||
        (readable && !applicant.text.len && text_equal(strrchr(applicant.dir, '/'), "/MERGE_RR"));

    path_up(applicant.dir);
    if (is_harmless)
        let_in(&applicant);
    else if (change->git == GIT_INDEX)
        admit_index(&applicant);
    else if (change->git == GIT_ACTIVE)
        admit_lfs_hook(work, change);
    else if (readable && change->git == GIT_CONFIG)
        admit_settings(&applicant);
    else if (readable && change->git == GIT_POINTER)
        admit_pointer(&applicant);
    else if (readable && change->git == GIT_ALTERNATES)
        admit_alternates(&applicant);
}

/* A submodule's `.git` is judged before those of the submodules in it. */
static int by_length(const void *a, const void *b)
{
    const size_t one = strlen(((const struct file_change *)a)->path);
    const size_t other = strlen(((const struct file_change *)b)->path);

    return (one > other) - (one < other);
}

void admit_git_files(struct work *work)
{
    /* Git reads an index only once the settings beside it are harmless. */
    static const enum git_file order[] = {GIT_CONFIG,     GIT_TABLES,  GIT_INDEX,
                                          GIT_ALTERNATES, GIT_POINTER, GIT_ACTIVE};

    if (work->files.count)
        qsort(work->files.at, work->files.count, sizeof *work->files.at, by_length);
    for (size_t k = 0; k < COUNT(order); k++) {
        for (size_t i = 0; i < work->files.count; i++) {
            struct file_change *change = &work->files.at[i];

            if (change->git == order[k] && !change->in_place)
                judge(work, change);
        }
    }
}

/* The nearest checkout is the one that counts. Its git directory has been checked by now. */
static bool is_in_index(struct work *work, const struct file_change *change)
{
    AUTO_FREE char *path = work_path(work, change), *checkout = xstrdup(path);
    const char *root = work->areas.at[change->area].root;
    AUTO(texts) mounts = {0};

    while (path_up(checkout) && path_within(checkout, root) && !tree_has(checkout, ".git"))
        continue;
    AUTO(gitdirs) dirs = gitdirs_find(checkout);
    const struct mirror *mirror = mirrors_find(&work->mirrors, dirs.own);
    struct git git = {&work->mirrors.tools, dirs.own, .work_tree = "/nonexistent", .plain = true};
    if (!dirs.own || !path_within(checkout, root))
        return false;
    if (work->writable_git)
        git = mirror_confined(
            &work->mirrors,
            mirror ?: &(struct mirror){dirs.common, dirs.common, dirs.own, dirs.common}, false,
            &mounts);
    return git_run(&git, (struct git_io){0}, IGNORE_ERR, "--literal-pathspecs", "ls-files",
                   "--error-unmatch", "--", path_within(path, checkout) + 1, NULL);
}

void admit_tracked_files(struct work *work)
{
    size_t checks = 0;

    for (size_t i = 0; i < work->files.count; i++) {
        struct file_change *change = &work->files.at[i];

        if (change->vouched && !change->in_place && checks++ < TRACKED_CHECKS_MAX &&
            is_in_index(work, change))
            (void)settle_file(work, change, true, IGNORE_ERR);
    }
}
