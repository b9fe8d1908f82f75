#include "broker/sandbox/shield.h"

#include "base/text.h"
#include "broker/sandbox/path.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINKS_MAX = 40 };

enum post_kind {
    POST_ABSENT,
    POST_LINK, /* `text` is where it points */
    /* When the host replaces a file, as git does on each change, the kernel drops the mounts on it.
     * `text` is a spare of the copy inside the sandbox, and `target` is where it belongs. */
    POST_COPY,
};

struct post {
    enum post_kind kind;
    char *path, *text, *target;
    struct stat seen;
    struct post *next;
};

static bool post_add(struct shield *shield, enum post_kind kind, const char *path, const char *text,
                     const char *target, struct err *err)
{
    struct post *post = malloc(sizeof *post);

    if (!post)
        return err_no_memory(err);
    *post = (struct post){kind, strdup(path), strdup(text), strdup(target)};
    post->next = shield->posts;
    shield->posts = post;
    (void)lstat(path, &post->seen);
    return (post->path && post->text && post->target) || err_no_memory(err);
}

void shield_drop(struct shield *shield)
{
    for (struct post *post = MOVE(shield->posts), *next; post; post = next) {
        next = post->next;
        free(post->path);
        free(post->text);
        free(post->target);
        free(post);
    }
}

static bool patrol_later(struct shield *shield, enum post_kind kind, const char *path,
                         const char *text, struct err *err)
{
    return shield->overlay || !layout_lets_write(shield->layout, path) ||
           post_add(shield, kind, path, text, "", err);
}

static bool cover_with_copy(struct shield *shield, const char *path, const char *target,
                            const char *copy, struct err *err)
{
    char spare[sizeof "/run/chit-git/" + 10];

    (void)snprintf(spare, sizeof spare, "/run/chit-git/%u", shield->copies++);
    return layout_add(shield->layout, MOUNT_COPY, copy, target, err) &&
           (shield->overlay || (layout_add(shield->layout, MOUNT_FILE, copy, spare, err) &&
                                post_add(shield, POST_COPY, path, spare, target, err)));
}

static bool cover_target(struct shield *shield, enum mount_kind kind, const char *path,
                         const char *target, const char *copy, struct err *err)
{
    const struct mount *above = layout_covering(shield->layout, target);
    const char *rest = path_within(target, above->target);
    const bool writable = above->kind == MOUNT_WRITE || above->kind == MOUNT_PIN;

    /* Another mount may show something else at this target. */
    if ((!writable && above->kind != MOUNT_READ) ||
        !text_equal(path_within(path, above->source), rest))
        return true;
    if (kind == MOUNT_COPY)
        return cover_with_copy(shield, path, target, copy, err);
    if (!writable || (kind == MOUNT_PIN && (!*rest || shield->overlay)))
        return true;
    return layout_add(shield->layout, kind, path, target, err);
}

/* Covers every place at which the sandbox sees `path`, which has no links. */
static bool cover(struct shield *shield, enum mount_kind kind, const char *path, const char *copy,
                  struct err *err)
{
    for (const struct mount *mount = shield->layout->mounts; mount; mount = mount->next) {
        const char *rest = mount->chosen ? path_within(path, mount->source) : NULL;
        if (!rest)
            continue;
        AUTO_FREE char *target = text_format("%s%s", mount->target, rest);
        if (!target)
            return err_no_memory(err);
        if (!cover_target(shield, kind, path, target, copy, err))
            return false;
    }
    return true;
}

/* A path being resolved one name at a time, as the kernel would. */
struct walk {
    char done[PATH_MAX], left[PATH_MAX];
    unsigned links;
};

static bool too_long(const struct walk *walk, struct err *err)
{
    return err_set(err, ERR_TOO_LARGE, "look for a loop of symbolic links",
                   "the path at %s is too long, or has too many links", walk->done);
}

static bool step(struct walk *walk, struct err *err)
{
    const char *name = walk->left + strspn(walk->left, "/");
    const size_t len = strcspn(name, "/"), used = strlen(walk->done);

    if (used + len + 2 > sizeof walk->done)
        return too_long(walk, err);
    walk->done[used] = '/';
    memcpy(walk->done + used + 1, name, len);
    walk->done[used + 1 + len] = '\0';
    path_tidy(walk->done);
    name += len + strspn(name + len, "/");
    memmove(walk->left, name, strlen(name) + 1);
    return true;
}

static bool follow_link(struct shield *shield, struct walk *walk, struct err *err)
{
    char link[PATH_MAX] = "", left[PATH_MAX];

    if (readlink(walk->done, link, sizeof link - 1) < 0)
        return err_errno(err, "cannot read the link %s", walk->done);
    if (++walk->links > LINKS_MAX ||
        snprintf(left, sizeof left, "%s/%s", link, walk->left) >= (int)sizeof left)
        return too_long(walk, err);
    if (!patrol_later(shield, POST_LINK, walk->done, link, err))
        return false;
    memcpy(walk->left, left, sizeof left);
    path_up(walk->done);
    if (*link == '/')
        walk->done[1] = '\0';
    return true;
}

bool shield_path(struct shield *shield, const char *path, const char *copy, struct err *err)
{
    struct walk walk = {.done = "/"};
    struct stat info;

    if (snprintf(walk.left, sizeof walk.left, "%s", path) >= (int)sizeof walk.left)
        return too_long(&walk, err);
    while (step(&walk, err)) {
        if (lstat(walk.done, &info) < 0)
            return errno == ENOENT ? patrol_later(shield, POST_ABSENT, walk.done, "", err)
                                   : !layout_lets_write(shield->layout, walk.done) ||
                                         err_errno(err, "cannot protect %s", walk.done);
        if (S_ISLNK(info.st_mode)) {
            if (!follow_link(shield, &walk, err))
                return false;
        } else if (!walk.left[0] || !S_ISDIR(info.st_mode)) {
            bool copied = copy && !walk.left[0] && S_ISREG(info.st_mode);
            return cover(shield, copied ? MOUNT_COPY : MOUNT_READ, walk.done, copy, err);
        } else if (!cover(shield, MOUNT_PIN, walk.done, NULL, err)) {
            return false;
        }
    }
    return false;
}

/* Nothing is deleted: the user may want what the agent wrote. */
static bool set_aside(const char *path, struct err *err)
{
    AUTO_FREE char *aside = text_format("%s.set-aside-%08" PRIx32, path, randombytes_random());
    struct err notice;

    if (!aside)
        return err_no_memory(err);
    if (rename(path, aside) < 0)
        return errno == ENOENT || err_errno(err, "cannot move %s aside", path);
    err_set(&notice, ERR_FORBIDDEN, "read it before you move it back",
            "the host's git would have obeyed %s, which changed during the run; it is now %s", path,
            aside);
    (void)err_report(&notice);
    return true;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    /* The number of a replaced file's inode is soon used again. */
    return a->st_ino == b->st_ino && a->st_ctim.tv_sec == b->st_ctim.tv_sec &&
           a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static bool visit_post(struct post *post, pid_t init, struct err *err)
{
    char link[PATH_MAX] = "";
    struct stat now;

    if (post->kind == POST_LINK) {
        if (readlink(post->path, link, sizeof link - 1) >= 0 && text_equal(link, post->text))
            return true;
        return set_aside(post->path, err) && (symlink(post->text, post->path) == 0 ||
                                              err_errno(err, "cannot restore %s", post->path));
    }
    if (lstat(post->path, &now) < 0)
        return errno == ENOENT || err_errno(err, "cannot check %s", post->path);
    if (post->kind == POST_ABSENT)
        return set_aside(post->path, err);
    if (!init || is_same_file(&now, &post->seen))
        return true;
    post->seen = now;
    return remount_inside(init, post->text, post->target, err);
}

bool shield_patrol(struct shield *shield, pid_t init, struct err *err)
{
    bool sound = true;

    for (struct post *post = shield->posts; post; post = post->next)
        if (!visit_post(post, init, err))
            sound = err_hint(err, "look at %s before you run git there", post->path);
    return sound;
}
