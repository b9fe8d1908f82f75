#include "broker/sandbox/private.h"

#include "base/buf.h"
#include "broker/sandbox/path.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* A private path, or a directory above one. */
struct landmark {
    dev_t device;
    ino_t inode;
    const struct private_path *holds;
    bool exact;
};

struct privacy {
    struct buf landmarks;
};

static void add_landmarks(struct privacy *privacy, const struct private_path *private)
{
    char given[PATH_MAX], real[PATH_MAX];
    struct stat info;
    bool exact = true;

    (void)snprintf(given, sizeof given, "%s", private->path);
    for (; !realpath(given, real); exact = false)
        if (!path_up(given))
            return;
    do {
        if (stat(real, &info) == 0)
            buf_add(&privacy->landmarks,
                    &(struct landmark){info.st_dev, info.st_ino, private, exact},
                    sizeof(struct landmark));
        exact = false;
    } while (path_up(real));
}

bool privacy_open(const struct private_path *paths, size_t count, struct privacy **out,
                  struct err *err)
{
    AUTO(privacy) *privacy = calloc(1, sizeof *privacy);

    if (!privacy)
        return err_no_memory(err);
    for (size_t i = 0; i < count; i++)
        if (paths[i].path)
            add_landmarks(privacy, &paths[i]);
    if (!buf_check(&privacy->landmarks, err))
        return false;
    *out = MOVE(privacy);
    return true;
}

void privacy_drop(struct privacy **slot)
{
    if (*slot)
        buf_drop(&(*slot)->landmarks);
    free(MOVE(*slot));
}

static const struct landmark *find(const struct privacy *privacy, const char *path,
                                   bool only_closed)
{
    const struct landmark *landmarks = (const void *)privacy->landmarks.data;
    struct stat info;

    if (stat(path, &info) < 0)
        return NULL;
    for (size_t i = 0; i < privacy->landmarks.len / sizeof *landmarks; i++) {
        const struct landmark *one = &landmarks[i];

        if (one->device == info.st_dev && one->inode == info.st_ino &&
            (!only_closed || (one->exact && one->holds->closed)))
            return one;
    }
    return NULL;
}

bool privacy_check(const struct privacy *privacy, const char *source, struct err *err)
{
    const struct landmark *found = find(privacy, source, false);
    char above[PATH_MAX];

    if (found)
        return err_set(err, ERR_FORBIDDEN,
                       "work in, or mount, a narrower directory such as the project's own",
                       "cannot mount %s: it %s %s (%s)", source, found->exact ? "is" : "contains",
                       found->holds->what, found->holds->path);
    (void)snprintf(above, sizeof above, "%s", source);
    while (!found && path_up(above))
        found = find(privacy, above, true);
    return !found || err_set(err, ERR_FORBIDDEN, "copy what the agent needs to another directory",
                             "cannot mount %s: it lies in %s (%s)", source, found->holds->what,
                             found->holds->path);
}
