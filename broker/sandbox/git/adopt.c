#include "broker/sandbox/git/adopt.h"

#include "broker/sandbox/git/gitdirs.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"

#include <dirent.h>
#include <limits.h>

enum { ADOPTED_MAX = 1000, SHA256_ID_LEN = 64 };

/* The mirror in whose directory `dir` lies, or NULL. */
static struct mirror *innermost(const struct mirrors *mirrors, const char *dir)
{
    struct mirror *found = NULL;

    for (size_t i = 0; i < mirrors->all.count; i++) {
        struct mirror *one = mirrors->all.at[i];

        if (path_within(dir, one->dir) && (!found || path_within(one->dir, found->dir)))
            found = one;
    }
    return found;
}

/* Relative, as git writes it, so that the checkout can be moved. */
static char *way_between(const char *from, const char *to)
{
    AUTO_FREE char *above = xstrdup(from);
    AUTO(buf) way = {0};

    for (; !path_within(to, above); path_up(above))
        buf_add_text(&way, way.len ? "/.." : "..");
    buf_add_text(&way, path_within(to, above));
    return buf_take(&way);
}

static bool name_checkout(struct mirrors *mirrors, struct mirror *mirror, const char *checkout,
                          struct err *err)
{
    AUTO_FREE char *way = way_between(mirror->dir, checkout);
    AUTO_FREE char *dot_git = text_format("%s/.git\n", checkout);
    const struct git host = mirror_host(mirrors, mirror);

    mirror->checkout = arena_text(mirrors->arena, checkout);
    return mirror_is_shared(mirror)
               ? git_run(&host, (struct git_io){0}, err, "config", "--local", "core.worktree", way,
                         NULL)
               : tree_write(mirror->dir, "gitdir", reader_of_text(dot_git), err);
}

/* A name such as `a/hooks` would put one submodule's files among another's. */
static bool is_free_name(const struct mirror *parent, const char *dir)
{
    AUTO_FREE char *above = xstrdup(dir);

    if (tree_has(parent->dir, path_within(dir, parent->dir) + 1))
        return false;
    while (path_up(above) && !text_equal(above, parent->dir))
        if (tree_has(above, "HEAD"))
            return false;
    return true;
}

static bool make_module(const struct mirrors *mirrors, const char *dir, const char *head,
                        struct err *err)
{
    const struct git outside = {&mirrors->tools}, inside = {&mirrors->tools, dir};

    return git_run(&outside, (struct git_io){0}, err, "init", "-q", "--bare",
                   strlen(state_head_id(head)) == SHA256_ID_LEN ? "--object-format=sha256"
                                                                : "--object-format=sha1",
                   dir, NULL) &&
           git_run(&inside, (struct git_io){0}, err, "config", "core.logAllRefUpdates", "true",
                   NULL) &&
           git_run(&inside, (struct git_io){0}, err, "config", "core.bare", "false", NULL);
}

/* Git names the new directory after the worktree's, so it is made in a passing one of that name. */
static bool make_worktree(const struct mirrors *mirrors, const struct mirror *parent,
                          const char *dir, struct err *err)
{
    AUTO_FREE char *passing = text_format("%s/passing%s", mirrors->store, strrchr(dir, '/'));
    const struct git git = {&mirrors->tools, parent->dir, .work_tree = "/nonexistent"};

    return git_run(&git, (struct git_io){0}, err, "worktree", "add", "-q", "--detach",
                   "--no-checkout", passing, NULL) &&
           tree_remove(mirrors->store, "passing", err);
}

static bool adopt_new(struct mirrors *mirrors, const struct mirror *parent, const char *dir,
                      const char *checkout, struct err *err)
{
    const char *name = path_within(dir, parent->dir) + 1;
    const bool is_module = text_starts(name, "modules/");
    const bool is_worktree = mirror_is_shared(parent) && text_starts(name, "worktrees/") &&
                             text_is_name(name + strlen("worktrees/"));
    struct mirror planned = {parent->top,
                             parent->root,
                             dir,
                             is_module ? dir : parent->dir,
                             .own = true,
                             .partial = !is_module && parent->partial,
                             .adopted = true};
    AUTO(listing) end = {0}, start = {0};

    if ((!is_module && !is_worktree) || !git_is_path(name) || !is_free_name(parent, dir) ||
        mirrors->all.count > ADOPTED_MAX)
        return err_set(err, ERR_FORBIDDEN, "", "%s is no place for one", dir);
    if (!mirror_read(mirrors, &planned, SIDE_PRIVATE, &end, err) ||
        !(is_module ? make_module(mirrors, dir, listing_get(&end, HEAD_NAME), err)
                    : make_worktree(mirrors, parent, dir, err)) ||
        !name_checkout(mirrors, &planned, checkout, err) ||
        !mirror_begin(mirrors, &planned, SIDE_HOST, &start, err) ||
        !mirror_save(mirrors, &planned, "end", &end, err))
        return false;
    mirrors_add(mirrors, planned);
    return true;
}

bool adopt_checkout(struct mirrors *mirrors, const char *dir, const char *checkout)
{
    struct mirror *mirror = innermost(mirrors, dir);
    struct err err;

    if (!mirror)
        return false;
    const bool exists = tree_has(dir, "HEAD"), is_its_own = text_equal(mirror->dir, dir);
    const bool is_homeless = is_its_own && !text_equal(dir, mirror->top) &&
                             !(mirror->checkout && tree_has(mirror->checkout, ".git"));
    /* What the host has is the user's, and harmless to point to. It must be a git directory: `logs`
     * has a HEAD too. */
    if (exists && !is_its_own)
        return tree_has(dir, "commondir") || tree_has(dir, "objects");
    if (is_its_own ? !is_homeless || name_checkout(mirrors, mirror, checkout, &err)
                   : adopt_new(mirrors, mirror, dir, checkout, &err))
        return true;
    texts_note(mirrors->notes, "the submodule or worktree %s could not be carried over: %s",
               checkout, err.message);
    return false;
}

struct worktree_search {
    struct mirrors *mirrors;
    const struct mirror *mirror;
};

static bool mention_worktree(void *context, const struct tree_entry *entry)
{
    const struct worktree_search *search = context;
    AUTO_FREE char *file = text_format("%s/gitdir", entry->path);
    AUTO(buf) text = {0};

    if (tree_has(search->mirror->top, entry->path) ||
        !tree_read(search->mirror->root, file, PATH_MAX, &text))
        return false;
    AUTO_FREE char *dir = path_join(search->mirror->top, NULL, entry->path);
    AUTO_FREE char *checkout = gitdirs_pointed(dir, buf_text(&text), "");
    if (checkout && path_up(checkout) && !tree_has(checkout, ".git"))
        texts_note(search->mirrors->notes,
                   "the worktree %s went with the sandbox; its commits are in `git branch`, and "
                   "unless that was killed, any uncommitted files are in `git stash list`",
                   checkout);
    return false;
}

void adopt_mention_others(struct mirrors *mirrors)
{
    for (size_t i = 0; i < mirrors->all.count; i++) {
        const struct mirror *mirror = mirrors->all.at[i];
        AUTO_FREE char *worktrees = mirror_inner_path(mirror, mirror->dir, "worktrees");

        if (!mirror_is_direct(mirror))
            (void)tree_walk(mirror->root, worktrees, mention_worktree,
                            &(struct worktree_search){mirrors, mirror});
    }
}
