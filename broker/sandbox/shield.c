#include "broker/sandbox/shield.h"

#include "base/text.h"
#include "broker/sandbox/path.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SYMLINKS_MAX = 40 };

enum check_kind {
    CHECK_ABSENT,
    CHECK_LINK, /* `text` is where it points */
    /* When the host replaces a file, as git does on each change, the kernel drops the mounts on it.
     * `text` is a spare of the copy inside the sandbox, and `target` is where it belongs. */
    CHECK_COPY,
};

/* A path that no mount can hold. Its strings are in the layout's arena. */
struct checked_path {
    enum check_kind kind;
    const char *path, *text, *target;
    struct stat seen;
};

static void add_check(struct shield *shield, enum check_kind kind, const char *path,
                      const char *text, const char *target)
{
    struct arena *arena = &shield->layout->arena;
    struct checked_path checked = {kind, arena_text(arena, path), arena_text(arena, text),
                                   arena_text(arena, target)};

    (void)lstat(path, &checked.seen);
    ARRAY_ADD(&shield->checked, checked);
}

static void check_if_writable(struct shield *shield, enum check_kind kind, const char *path,
                              const char *text)
{
    if (!shield->overlay && layout_lets_write(shield->layout, path))
        add_check(shield, kind, path, text, NULL);
}

static void cover_with_copy(struct shield *shield, const char *path, const char *target,
                            const char *copy)
{
    char spare[sizeof "/run/chit-git/" + 10];

    (void)snprintf(spare, sizeof spare, "/run/chit-git/%u", shield->copies++);
    layout_add(shield->layout, MOUNT_COPY, copy, target);
    if (shield->overlay)
        return;
    layout_add(shield->layout, MOUNT_FILE, copy, spare);
    add_check(shield, CHECK_COPY, path, spare, target);
}

static void cover_target(struct shield *shield, enum mount_kind kind, const char *path,
                         const char *target, const char *copy)
{
    const struct mount *above = layout_covering(shield->layout, target);
    const char *rest = path_within(target, above->target);
    const bool writable = above->kind == MOUNT_WRITE || above->kind == MOUNT_PIN;

    /* Another mount may show something else at this target. */
    if ((!writable && above->kind != MOUNT_READ) ||
        !text_equal(path_within(path, above->source), rest))
        return;
    if (kind == MOUNT_COPY)
        cover_with_copy(shield, path, target, copy);
    else if (writable && !(kind == MOUNT_PIN && (!*rest || shield->overlay)))
        layout_add(shield->layout, kind, path, target);
}

/* Covers every place at which the sandbox sees `path`, which has no links. */
static void cover(struct shield *shield, enum mount_kind kind, const char *path, const char *copy)
{
    for (const struct mount *mount = shield->layout->mounts; mount; mount = mount->next) {
        const char *rest = mount->chosen ? path_within(path, mount->source) : NULL;
        if (!rest)
            continue;
        AUTO_FREE char *target = text_format("%s%s", mount->target, rest);
        cover_target(shield, kind, path, target, copy);
    }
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
    if (++walk->links > SYMLINKS_MAX ||
        snprintf(left, sizeof left, "%s/%s", link, walk->left) >= (int)sizeof left)
        return too_long(walk, err);
    check_if_writable(shield, CHECK_LINK, walk->done, link);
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
        if (lstat(walk.done, &info) < 0) {
            if (errno != ENOENT)
                return !layout_lets_write(shield->layout, walk.done) ||
                       err_errno(err, "cannot protect %s", walk.done);
            check_if_writable(shield, CHECK_ABSENT, walk.done, NULL);
            return true;
        }
        if (S_ISLNK(info.st_mode)) {
            if (!follow_link(shield, &walk, err))
                return false;
        } else if (!walk.left[0] || !S_ISDIR(info.st_mode)) {
            bool copied = copy && !walk.left[0] && S_ISREG(info.st_mode);
            cover(shield, copied ? MOUNT_COPY : MOUNT_READ, walk.done, copy);
            return true;
        } else {
            cover(shield, MOUNT_PIN, walk.done, NULL);
        }
    }
    return false;
}

/* Nothing is deleted: the user may want what the agent wrote. */
static bool set_aside(const char *path, struct err *err)
{
    AUTO_FREE char *aside = text_format("%s.set-aside-%08" PRIx32, path, randombytes_random());
    struct err notice;

    if (rename(path, aside) < 0)
        return errno == ENOENT || err_errno(err, "cannot move %s aside", path);
    err_set(&notice, ERR_FORBIDDEN, "read it before you move it back",
            "the host's git would have obeyed %s, which changed during the run; it is now %s", path,
            aside);
    (void)err_report(&notice);
    return true;
}

/* Whoever made a user namespace has every capability in it. Returns an errno value. */
static int enter_and_mount(int mounts, const char *source, const char *target)
{
    int owner = ioctl(mounts, NS_GET_USERNS);

    if (owner < 0 || setns(owner, CLONE_NEWUSER) < 0 || setns(mounts, CLONE_NEWNS) < 0 ||
        mount(source, target, NULL, MS_BIND, NULL) < 0)
        return errno;
    return 0;
}

/* Mounts one path of the running sandbox on another. `init` is its first process. */
static bool remount_inside(pid_t init, const char *source, const char *target, struct err *err)
{
    char path[sizeof "/proc//ns/mnt" + 11];
    int status;

    (void)snprintf(path, sizeof path, "/proc/%d/ns/mnt", init);
    AUTO_CLOSE int mounts = open(path, O_RDONLY | O_CLOEXEC);
    if (mounts < 0 && errno == ENOENT)
        return true; /* the sandbox has just ended */
    pid_t helper = mounts < 0 ? -1 : fork();
    if (helper == 0)
        _exit(enter_and_mount(mounts, source, target));
    if (helper > 0 && TEMP_FAILURE_RETRY(waitpid(helper, &status, 0)) > 0) {
        if (status == 0)
            return true;
        errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    }
    return err_errno(err, "%s was replaced on the host, and cannot be covered again", target);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    /* The number of a replaced file's inode is soon used again. */
    return a->st_ino == b->st_ino && a->st_ctim.tv_sec == b->st_ctim.tv_sec &&
           a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static bool restore(struct checked_path *checked, pid_t init, struct err *err)
{
    char link[PATH_MAX] = "";
    struct stat now;

    if (checked->kind == CHECK_LINK) {
        if (readlink(checked->path, link, sizeof link - 1) >= 0 && text_equal(link, checked->text))
            return true;
        return set_aside(checked->path, err) &&
               (symlink(checked->text, checked->path) == 0 ||
                err_errno(err, "cannot restore %s", checked->path));
    }
    if (lstat(checked->path, &now) < 0)
        return errno == ENOENT || err_errno(err, "cannot check %s", checked->path);
    if (checked->kind == CHECK_ABSENT)
        return set_aside(checked->path, err);
    if (!init || is_same_file(&now, &checked->seen))
        return true;
    checked->seen = now;
    return remount_inside(init, checked->text, checked->target, err);
}

bool shield_restore(struct shield *shield, pid_t init, struct err *err)
{
    bool sound = true;

    for (size_t i = shield->checked.count; i-- > 0;)
        if (!restore(&shield->checked.at[i], init, err))
            sound =
                err_hint(err, "look at %s before you run git there", shield->checked.at[i].path);
    return sound;
}
