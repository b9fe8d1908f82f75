#include "broker/sandbox/held.h"

#include "base/text.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <unistd.h>

/* Nothing is deleted: the user may want what the agent wrote. */
void held_displace(const char *root, const char *path, const char *name, const char *dir,
                   struct texts *notes)
{
    AUTO_FREE char *aside = text_format(DISPLACED "/%08" PRIx32, randombytes_random());
    struct err err;

    if (!tree_has(root, path))
        return;
    if (tree_move(root, path, dir, aside, &err))
        texts_note(notes, "the host's git would have obeyed %s, so it is now %s/%s", name, dir,
                   aside);
    else
        texts_note(notes, "look at %s before you run git there: %s", name, err.message);
}

static bool points_to(const char *path, const char *target)
{
    char now[PATH_MAX] = "";

    return readlink(path, now, sizeof now - 1) >= 0 && text_equal(now, target);
}

/* Where the git directory is now, if it was renamed beside or below its old place; or NULL. One
 * that is gone or elsewhere was the user's doing. */
static char *renamed_to(struct held_path *held)
{
    if (!held->place)
        held->place = open(held->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE char *descriptor = text_format("/proc/self/fd/%d", held->place);
    AUTO_FREE char *now = realpath(descriptor, NULL);
    AUTO_FREE char *checkout = xstrdup(held->path);

    path_up(checkout);
    return now && !text_equal(now, held->path) && path_within(now, checkout) ? MOVE(now) : NULL;
}

static void restore(struct held_path *held, const char *dir, struct texts *notes)
{
    AUTO_FREE char *moved = held->kind == HELD_GIT_DIR ? renamed_to(held) : NULL;
    const bool relinked = held->kind == HELD_LINK && !points_to(held->path, held->link);
    struct err err;

    if (!moved && !relinked && held->kind != HELD_ABSENT)
        return;
    held_displace("/", held->path + 1, held->path, dir, notes);
    if ((moved && !tree_move("/", moved + 1, "/", held->path + 1, &err)) ||
        (relinked && !tree_link("/", held->path + 1, held->link, &err)))
        texts_note(notes, "look at %s before you run git there: %s", held->path, err.message);
}

void held_restore(struct held_paths *held, const char *dir, struct texts *notes)
{
    for (size_t i = 0; i < held->list.count; i++)
        restore(&held->list.at[i], dir, notes);
}

bool held_kind_is_obeyed(int64_t kind)
{
    return kind == HELD_OBEYED || kind == HELD_WATCHED;
}

const struct held_path *held_obeyed(const struct held_paths *held, const char *path)
{
    for (size_t i = 0; i < held->list.count; i++)
        if (held_kind_is_obeyed(held->list.at[i].kind) && path_within(path, held->list.at[i].path))
            return &held->list.at[i];
    return NULL;
}

int64_t held_identity(const char *path)
{
    struct statx info = {0};

    (void)statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &info);
    const uint64_t born = (uint64_t)info.stx_btime.tv_sec * 1000000000 + info.stx_btime.tv_nsec;
    return (int64_t)((info.stx_ino + born) & INT64_MAX);
}
