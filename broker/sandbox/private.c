#include "broker/sandbox/private.h"

#include "broker/sandbox/path.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

/* A private path, or a directory above one. */
struct landmark {
    dev_t device;
    ino_t inode;
    const struct private_path *holds;
    bool exact;
};

struct privacy {
    ARRAY(struct landmark) landmarks;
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
            ARRAY_ADD(&privacy->landmarks,
                      (struct landmark){info.st_dev, info.st_ino, private, exact});
        exact = false;
    } while (path_up(real));
}

struct privacy *privacy_new(const struct private_path *paths, size_t count)
{
    struct privacy *privacy = NEW(privacy);

    for (size_t i = 0; i < count; i++)
        if (paths[i].path)
            add_landmarks(privacy, &paths[i]);
    return privacy;
}

void privacy_drop(struct privacy **slot)
{
    if (*slot)
        free((*slot)->landmarks.at);
    free(MOVE(*slot));
}

static const struct landmark *find(const struct privacy *privacy, const char *path,
                                   bool only_closed)
{
    struct stat info;

    if (stat(path, &info) < 0)
        return NULL;
    for (size_t i = 0; i < privacy->landmarks.count; i++) {
        const struct landmark *one = &privacy->landmarks.at[i];

        if (one->device == info.st_dev && one->inode == info.st_ino &&
            (!only_closed || (one->exact && one->holds->closed)))
            return one;
    }
    return NULL;
}

bool privacy_names(const struct privacy *privacy, const struct stat *info)
{
    for (size_t i = 0; i < privacy->landmarks.count; i++) {
        const struct landmark *one = &privacy->landmarks.at[i];

        if (one->exact && one->device == info->st_dev && one->inode == info->st_ino)
            return true;
    }
    return false;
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
