#include "broker/sandbox/git/mirror.h"

#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <sodium.h>
#include <unistd.h>

enum { ALTERNATES_DEPTH_MAX = 5, ALTERNATES_FILE_MAX = 64 << 10 };

struct short_text path_digest(const char *path)
{
    struct short_text name;
    uint8_t digest[crypto_generichash_BYTES];

    (void)crypto_generichash(digest, sizeof digest, (const uint8_t *)path, strlen(path), NULL, 0);
    (void)sodium_bin2hex(name.text, sizeof name.text, digest, 8);
    return name;
}

struct mirror *mirrors_add(struct mirrors *mirrors, struct mirror mirror)
{
    struct mirror *copy = arena_alloc(mirrors->arena, 1, sizeof *copy);
    const char **strings[] = {&copy->top, &copy->root, &copy->dir, &copy->common, &copy->checkout};

    *copy = mirror;
    for (size_t i = 0; i < COUNT(strings); i++)
        *strings[i] = arena_text(mirrors->arena, *strings[i]);
    ARRAY_ADD(&mirrors->all, copy);
    return copy;
}

struct mirror *mirrors_find(const struct mirrors *mirrors, const char *dir)
{
    for (size_t i = 0; i < mirrors->all.count; i++)
        if (text_equal(mirrors->all.at[i]->dir, dir))
            return mirrors->all.at[i];
    return NULL;
}

bool mirror_is_shared(const struct mirror *mirror)
{
    return text_equal(mirror->dir, mirror->common);
}

bool mirror_is_direct(const struct mirror *mirror)
{
    return text_equal(mirror->root, mirror->top);
}

const char *mirror_name(const struct mirror *mirror)
{
    return mirror->checkout ?: mirror->dir;
}

char *mirror_inner_path(const struct mirror *mirror, const char *dir, const char *name)
{
    const char *rest = path_within(dir, mirror->top);

    return *rest ? text_format("%s/%s", rest + 1, name) : xstrdup(name);
}

/* The descriptor stays open, also in git. */
static const char *by_descriptor(const struct mirrors *mirrors, const char *dir)
{
    AUTO_FREE char *path = text_format("/proc/self/fd/%d", open(dir, O_PATH | O_DIRECTORY));

    return arena_text(mirrors->arena, path);
}

struct git mirror_host(const struct mirrors *mirrors, struct mirror *mirror)
{
    AUTO_FREE char *empty = text_format("%s/empty", mirrors->store);

    if (!mirror->dir_at) {
        mirror->dir_at = by_descriptor(mirrors, mirror->dir);
        mirror->common_at =
            mirror_is_shared(mirror) ? mirror->dir_at : by_descriptor(mirrors, mirror->common);
    }
    (void)mkdir(empty, 0700);
    return (struct git){&mirrors->tools, mirror->dir_at,
                        mirror_is_shared(mirror) ? NULL : mirror->common_at,
                        arena_text(mirrors->arena, empty)};
}

/* `target` is where git inside looks for these objects, and so for relative alternates. */
static void borrow_objects(const char *objects, const char *target, unsigned depth,
                           struct texts *pairs)
{
    AUTO_FREE char *real = realpath(objects, NULL);
    AUTO(buf) alternates = {0};

    if (!real || depth > ALTERNATES_DEPTH_MAX || texts_have(pairs, target) ||
        !text_equal(strrchr(real, '/'), "/objects"))
        return;
    texts_add(pairs, real, target, NULL);
    (void)tree_read(real, "info/alternates", ALTERNATES_FILE_MAX, &alternates);
    struct reader lines = buf_reader(&alternates);
    for (struct reader line; reader_field(&lines, '\n', &line);) {
        AUTO_FREE char *named = xstrndup((const char *)line.at, line.left);
        AUTO_FREE char *other = path_join(real, NULL, named);
        AUTO_FREE char *other_target = path_join(target, NULL, named);

        path_tidy(other_target);
        if (*named && *named != '#')
            borrow_objects(other, other_target, depth + 1, pairs);
    }
}

void mirror_borrowed(const struct mirror *mirror, struct texts *pairs)
{
    AUTO_FREE char *objects = text_format("%s/objects", mirror->common);
    AUTO_FREE char *target = text_format("%s%s", mirror_is_direct(mirror) ? "" : BORROWED, objects);

    borrow_objects(objects, target, 0, pairs);
}

struct git mirror_confined(const struct mirrors *mirrors, const struct mirror *mirror,
                           bool writable, struct texts *mounts)
{
    AUTO(texts) pairs = {0};

    /* One that the agent cloned from a repository in the sandbox borrows what that one does. */
    if (mirror->adopted)
        texts_add_all(&pairs, &mirrors->lent);
    mirror_borrowed(mirror, &pairs);
    for (size_t i = 0; i < pairs.count; i += 2)
        texts_add(mounts, "--ro-bind", pairs.at[i], pairs.at[i + 1], NULL);
    texts_add(mounts, writable ? "--bind" : "--ro-bind", mirror->root, mirror->top, NULL);
    return (struct git){&mirrors->tools, mirror->dir, .work_tree = "/empty", .mounts = mounts,
                        .plain = true};
}

static bool read_parts(const struct git *git, const struct mirror *mirror, struct state_files files,
                       struct listing *out, struct err *err)
{
    const bool whole = (!mirror->own || state_read_own(git, files, out, err)) &&
                       (!mirror_is_shared(mirror) || state_read_shared(git, files, out, err));

    listing_sort(out);
    return whole;
}

bool mirror_read(const struct mirrors *mirrors, struct mirror *mirror, enum mirror_side side,
                 struct listing *out, struct err *err)
{
    AUTO_FREE char *dir = mirror_inner_path(mirror, mirror->dir, "");
    AUTO_FREE char *untouched = text_format("%s/%s", mirror->root, dir);
    AUTO_FREE char *objects = text_format("%s/objects", mirror->common);
    AUTO(texts) mounts = {0};
    struct state_files files = {mirror->root, dir};
    struct git git = {&mirrors->tools, untouched, .work_tree = "/nonexistent", .objects = objects,
                      .plain = true};

    if (side == SIDE_PRIVATE)
        git = mirror_confined(mirrors, mirror, false, &mounts);
    if (side == SIDE_HOST) {
        git = mirror_host(mirrors, mirror);
        files = (struct state_files){mirror->dir_at, ""};
    }
    return read_parts(&git, mirror, files, out, err);
}

/* A sum, so that the order of a directory's entries does not matter. */
static void mix(uint64_t *sum, const char *name, const struct stat *info)
{
    const int64_t facts[] = {(int64_t)info->st_ino, info->st_size, info->st_ctim.tv_sec,
                             info->st_ctim.tv_nsec};
    uint8_t key[crypto_shorthash_KEYBYTES] = {0};
    uint64_t hash;

    (void)crypto_shorthash(key, (const uint8_t *)name, strlen(name), (uint8_t[sizeof key]){0});
    (void)crypto_shorthash((uint8_t *)&hash, (const uint8_t *)facts, sizeof facts, key);
    *sum += hash;
}

struct running_sum {
    uint64_t sum;
    size_t prefix; /* the length of the git directory's path in the walk */
};

static bool mix_entry(void *context, const struct tree_entry *entry)
{
    struct running_sum *print = context;
    const char *path = entry->path + print->prefix;
    struct stat info = {0};

    if (TEXT_IN(path, "objects", "lfs", "modules", "worktrees", "rr-cache", "logs/refs/heads",
                "logs/refs/remotes"))
        return false;
    /* Git gives a ref a new file at each change, which changes its directory too. */
    if (entry->type == DT_DIR || !text_starts(path, "refs/"))
        (void)fstatat(entry->dir, entry->name, &info, AT_SYMLINK_NOFOLLOW);
    info.st_ino = entry->inode;
    mix(&print->sum, path, &info);
    return true;
}

int64_t mirror_fingerprint(const struct mirror *mirror, enum mirror_side side)
{
    const char *const dirs[] = {mirror->dir, mirror_is_shared(mirror) ? NULL : mirror->common};
    struct running_sum print = {0};

    for (size_t i = 0; i < COUNT(dirs) && dirs[i]; i++) {
        const char *rest = path_within(dirs[i], mirror->top);

        print.prefix = strlen(rest);
        (void)tree_walk(side == SIDE_HOST ? mirror->top : mirror->root, rest + (*rest != '\0'),
                        mix_entry, &print);
    }
    return (int64_t)(print.sum >> 1);
}

static char *state_name(const struct mirror *mirror, const char *which)
{
    return text_format("states/%s.%s", path_digest(mirror->dir).text, which);
}

bool mirror_save(const struct mirrors *mirrors, const struct mirror *mirror, const char *which,
                 const struct listing *state, struct err *err)
{
    AUTO_FREE char *name = state_name(mirror, which);

    return listing_save(state, mirrors->store, name, err);
}

bool mirror_has(const struct mirrors *mirrors, const struct mirror *mirror, const char *which)
{
    AUTO_FREE char *name = state_name(mirror, which);

    return tree_has(mirrors->store, name);
}

/* A state that was never saved is the one at the start. */
bool mirror_load(const struct mirrors *mirrors, const struct mirror *mirror, const char *which,
                 struct listing *out, struct err *err)
{
    AUTO_FREE char *name = state_name(mirror, mirror_has(mirrors, mirror, which) ? which : "start");

    return listing_load(mirrors->store, name, out, err);
}

void mirror_forget(const struct mirrors *mirrors, const struct mirror *mirror)
{
    static const char *const states[] = {"start", "base", "end"};

    for (size_t i = 0; i < COUNT(states); i++) {
        AUTO_FREE char *name = state_name(mirror, states[i]);
        (void)!tree_remove(mirrors->store, name, IGNORE_ERR);
    }
}

bool mirror_begin(const struct mirrors *mirrors, struct mirror *mirror, enum mirror_side side,
                  struct listing *out, struct err *err)
{
    return mirror_read(mirrors, mirror, side, out, err) &&
           mirror_save(mirrors, mirror, "start", out, err);
}
