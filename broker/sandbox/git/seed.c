#include "broker/sandbox/git/seed.h"

#include "broker/sandbox/git/settings_in.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

/* Any other file may hold a credential, as one for `git credential-store` does. */
#define COPIED                                                                                     \
    "@(*HEAD|*_MSG|MERGE_*|BISECT_*|AUTO_MERGE|COMMIT_EDITMSG|description|commondir|gitdir|locked" \
    "|shallow|refs|reftable|logs|rr-cache|rebase-merge|rebase-apply|sequencer)"
#define THE_INDEX "@(index|sharedindex.*)"
/* What the filters of git-crypt and transcrypt need. */
#define BORROWED_DIRS "@(git-crypt|crypt)"

enum { REFLOG_MAX = 256 << 20 };

struct seed_walk {
    const struct seeding *seeding;
    struct err *err;
    bool failed;
};

static bool copy_name(const struct mirror *mirror, const char *name, struct err *err)
{
    AUTO_FREE char *path = mirror_inner_path(mirror, mirror->dir, name);

    /* The host's git may remove a file at any moment. */
    for (int tries = 0; tries < 3; tries++)
        if (!tree_has(mirror->dir, name) || tree_copy(mirror->dir, name, mirror->root, path, err))
            return true;
    return false;
}

static bool write_name(const struct mirror *mirror, const char *name, const char *text,
                       struct err *err)
{
    AUTO_FREE char *path = mirror_inner_path(mirror, mirror->dir, name);

    return tree_write(mirror->root, path, reader_of_text(text), err);
}

static bool is_borrowed(const struct tree_entry *entry)
{
    return entry->type == DT_DIR && git_key_is(entry->name, BORROWED_DIRS);
}

/* `git pull URL` logs the URL as it was typed. */
static bool strip_reflog(void *context, const struct tree_entry *entry)
{
    struct seed_walk *walk = context;
    const char *root = walk->seeding->mirror->root;
    AUTO(buf) text = {0}, stripped = {0};

    if (entry->type == DT_REG && tree_read(root, entry->path, REFLOG_MAX, &text))
        settings_strip_logins(buf_reader(&text), &stripped);
    if (stripped.len != text.len &&
        !tree_write(root, entry->path, buf_reader(&stripped), walk->err))
        walk->failed = true;
    return true;
}

static bool copy_entry(void *context, const struct tree_entry *entry)
{
    struct seed_walk *walk = context;
    const struct mirror *mirror = walk->seeding->mirror;
    AUTO_FREE char *path = mirror_inner_path(mirror, mirror->dir, entry->name);
    AUTO_FREE char *borrowed = text_format(BORROWED "%s/%s", mirror->dir, entry->name);

    if (walk->failed)
        return false;
    if (git_key_is(entry->name, COPIED) || (mirror->own && git_key_is(entry->name, THE_INDEX)))
        walk->failed = !copy_name(mirror, entry->name, walk->err);
    else if (is_borrowed(entry))
        walk->failed = !tree_link(mirror->root, path, borrowed, walk->err);
    return false;
}

/* Git skips a hook whose link leads nowhere, so one that the sandbox cannot follow becomes a copy.
 */
static bool copy_hook(void *context, const struct tree_entry *entry)
{
    struct seed_walk *walk = context;
    const struct mirror *mirror = walk->seeding->mirror;
    AUTO_FREE char *hooks = text_format("%s/hooks", mirror->dir);
    AUTO_FREE char *hook = path_join(hooks, NULL, entry->name), *real = realpath(hook, NULL);
    AUTO_FREE char *name = text_format("hooks/%s", entry->name);
    AUTO_FREE char *path = mirror_inner_path(mirror, mirror->dir, name);
    struct stat info;

    if (walk->failed || !real || git_key_is(entry->name, "*.sample"))
        return false;
    /* From elsewhere only programs are taken: a link could have been planted to fetch a key. */
    if (entry->type == DT_LNK ? layout_lets_read(walk->seeding->layout, real)
                              : path_within(real, mirror->top) != NULL)
        walk->failed = !tree_copy(hooks, entry->name, mirror->root, path, walk->err);
    else if (stat(real, &info) == 0 && S_ISREG(info.st_mode) && (info.st_mode & S_IXUSR))
        walk->failed = !tree_copy("/", real + 1, mirror->root, path, walk->err);
    return false;
}

static bool copy_hooks(struct seed_walk *walk)
{
    const struct mirror *mirror = walk->seeding->mirror;
    AUTO_FREE char *hooks = text_format("%s/hooks", mirror->dir), *real = realpath(hooks, NULL);
    AUTO_FREE char *path = mirror_inner_path(mirror, mirror->dir, "hooks");

    if (real && !path_within(real, mirror->top) && layout_lets_read(walk->seeding->layout, real))
        return copy_name(mirror, "hooks", walk->err);
    (void)tree_walk(hooks, "", copy_hook, walk);
    return !walk->failed && tree_make_dir(mirror->root, path, walk->err);
}

/* git-lfs reads borrowed files for a checkout, but not for a push. */
static bool link_lfs_file(void *context, const struct tree_entry *entry)
{
    struct seed_walk *walk = context;
    const struct mirror *mirror = walk->seeding->mirror;
    AUTO_FREE char *path = mirror_inner_path(mirror, mirror->dir, entry->path);
    AUTO_FREE char *borrowed = text_format(BORROWED "%s/%s", mirror->dir, entry->path);

    if (entry->type == DT_REG && !walk->failed)
        walk->failed = !tree_link(mirror->root, path, borrowed, walk->err);
    return !walk->failed;
}

static bool same_setting(const struct git_setting *a, const struct git_setting *b)
{
    return text_equal(a->key, b->key) && values_match(a->value, b->value) &&
           text_equal(a->scope, b->scope);
}

/* Where the list starts to differ from the user's own, as after an `includeIf`, it is this
 * repository's. */
static bool write_settings(const struct seeding *seeding, struct err *err)
{
    const struct git_settings *all = seeding->settings, *users = seeding->users;
    const struct mirror *mirror = seeding->mirror;
    AUTO(buf) shared = {0}, own = {0};
    size_t i = 0;

    if (seeding->as_they_are)
        return copy_name(mirror, "config", err) && copy_name(mirror, "config.worktree", err);
    while (i < all->list.count && i < users->list.count &&
           same_setting(&all->list.at[i], &users->list.at[i]))
        i++;
    for (; i < all->list.count; i++)
        settings_copy(&all->list.at[i],
                      text_equal(all->list.at[i].scope, "worktree") ? &own : &shared);
    return (!mirror_is_shared(mirror) || write_name(mirror, "config", buf_text(&shared), err)) &&
           (!own.len || write_name(mirror, "config.worktree", own.data, err));
}

bool seed_copy(const struct seeding *seeding, struct err *err)
{
    static const char *const rules[] = {"info/exclude", "info/attributes", "info/sparse-checkout",
                                        "info/grafts"};
    const struct mirror *mirror = seeding->mirror;
    AUTO_FREE char *objects = text_format(BORROWED "%s/objects\n", mirror->dir);
    AUTO_FREE char *logs = mirror_inner_path(mirror, mirror->dir, "logs");
    AUTO_FREE char *info = mirror_inner_path(mirror, mirror->dir, "info");
    AUTO_FREE char *packs = mirror_inner_path(mirror, mirror->dir, "objects/pack");
    struct seed_walk walk = {seeding, err};

    (void)tree_walk(mirror->dir, "", copy_entry, &walk);
    (void)tree_walk(mirror->root, logs, strip_reflog, &walk);
    for (size_t i = 0; i < COUNT(rules); i++)
        walk.failed = walk.failed || !copy_name(mirror, rules[i], err);
    (void)tree_walk(mirror->dir, "lfs/objects", link_lfs_file, &walk);
    /* After the loose refs, which the host's git may be packing. */
    if (walk.failed || !copy_name(mirror, "packed-refs", err) || !write_settings(seeding, err))
        return false;
    return !mirror_is_shared(mirror) ||
           (write_name(mirror, "objects/info/alternates", objects, err) &&
            tree_make_dir(mirror->root, packs, err) && tree_make_dir(mirror->root, info, err) &&
            copy_hooks(&walk));
}

static bool lend(struct layout *layout, const char *source, const char *target, struct err *err)
{
    if (layout_shows(layout, target))
        return true;
    if (!privacy_check(layout->privacy, source, err))
        return err_prefix(err, "git borrows objects from there");
    layout_add(layout, MOUNT_READ, source, target);
    return true;
}

static bool lend_entry(void *context, const struct tree_entry *entry)
{
    struct seed_walk *walk = context;
    const bool is_lfs = entry->type == DT_DIR && text_equal(entry->name, "lfs");
    AUTO_FREE char *source =
        text_format("%s/%s%s", walk->seeding->mirror->dir, entry->name, is_lfs ? "/objects" : "");
    AUTO_FREE char *target = text_format(BORROWED "%s", source);
    struct stat info;

    if (!walk->failed && (is_lfs || is_borrowed(entry)) && tree_stat("/", source + 1, &info) &&
        S_ISDIR(info.st_mode))
        walk->failed = !lend(walk->seeding->layout, source, target, walk->err);
    return false;
}

bool seed_mount(const struct seeding *seeding, struct err *err)
{
    struct seed_walk walk = {seeding, err};
    AUTO(texts) pairs = {0};

    mirror_borrowed(seeding->mirror, &pairs);
    for (size_t i = mirror_is_direct(seeding->mirror) ? 2 : 0; i < pairs.count; i += 2)
        if (!lend(seeding->layout, pairs.at[i], pairs.at[i + 1], err))
            return false;
    if (!mirror_is_direct(seeding->mirror))
        (void)tree_walk(seeding->mirror->dir, "", lend_entry, &walk);
    return !walk.failed;
}

bool seed_unseen_worktree(const struct mirror *mirror, struct err *err)
{
    static const char *const names[] = {"HEAD", "commondir", "gitdir", "reftable", "refs"};

    for (size_t i = 0; i < COUNT(names); i++)
        if (!copy_name(mirror, names[i], err))
            return false;
    return write_name(mirror, "locked", "outside the sandbox", err);
}

struct migration {
    const struct mirror *mirror;
    const char *changes;
    struct err *err;
    bool failed;
};

/* A deleted file is a device there. */
static bool migrate_entry(void *context, const struct tree_entry *entry)
{
    struct migration *job = context;
    const char *root = job->mirror->root;

    if (job->failed || entry->type == DT_DIR)
        return !job->failed;
    job->failed = !(entry->type == DT_CHR
                        ? tree_remove(root, entry->path, job->err)
                        : tree_copy(job->changes, entry->path, root, entry->path, job->err));
    return false;
}

bool seed_from_layer(const struct mirror *mirror, const char *changes, struct err *err)
{
    struct migration job = {mirror, changes, err};

    (void)tree_walk(changes, "", migrate_entry, &job);
    return !job.failed && tree_remove("/", changes + 1, err);
}
