#include "broker/sandbox/layer.h"

#include "base/file.h"
#include "base/text.h"
#include "broker/sandbox/path.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

/* For overlayfs itself. It is removed after each run, so its name must not be one of the user's. */
#define WORK ".chit-work"

/* An earlier run may have left a link in the layer, through which writes would reach the host. */
static bool check_no_link(const char *layer, const struct mount *mount, struct err *err)
{
    AUTO_FREE char *path = text_format("%s/changes%s", layer, mount->target);
    struct stat info;

    for (; strlen(path) > strlen(layer); path_up(path))
        if (lstat(path, &info) == 0 && !S_ISDIR(info.st_mode))
            return err_set(err, ERR_FORBIDDEN, "use the layer with the mounts that it was made for",
                           "%s is not a directory", path);
    return true;
}

bool layer_lock(const char *layer, int *out, struct err *err)
{
    AUTO_CLOSE int fd = open(layer, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return err_errno(err, "cannot open the layer %s", layer);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return err_set(err, ERR_CONFLICT, "wait for that run, or choose another layer",
                       "another run is using the layer %s", layer);
    *out = MOVE_FD(fd);
    return true;
}

static bool check_mount(const struct layout *layout, const struct mount *mount, struct err *err)
{
    struct stat info;

    if (stat(mount->source, &info) < 0 || !S_ISDIR(info.st_mode))
        return err_set(err, ERR_USAGE, "mount it read-only, or mount its directory",
                       "with --overlay a writable mount must be a directory, and %s is not",
                       mount->source);
    for (const struct mount *other = layout->mounts; other; other = other->next)
        if (other != mount && other->kind == MOUNT_WRITE &&
            path_within(mount->target, other->target))
            return err_set(err, ERR_USAGE, "keep only the outer one",
                           "with --overlay the writable mount %s cannot lie in %s", mount->target,
                           other->target);
    return true;
}

bool layer_open(const char *layer, const struct layout *layout, const char *bwrap, int *lock,
                struct err *err)
{
    unsigned version;

    if (!bwrap_version(bwrap, &version, err))
        return false;
    if (version < BWRAP_WITH_OVERLAY)
        return err_set(err, ERR_UNSUPPORTED,
                       "upgrade bubblewrap, or run in a copy of the directory",
                       "--overlay needs bubblewrap 0.%d or newer, and %s is 0.%u",
                       BWRAP_WITH_OVERLAY, bwrap, version);
    for (const struct mount *mount = layout->mounts; mount; mount = mount->next)
        if (mount->kind == MOUNT_WRITE &&
            (!check_mount(layout, mount, err) || !check_no_link(layer, mount, err)))
            return false;
    AUTO_FREE char *existing = realpath(layer, NULL);
    if (layout_lets_write(layout, existing ? existing : layer))
        return err_set(err, ERR_USAGE, "choose a directory outside it with --layer",
                       "the layer %s lies in a directory that it would cover", layer);
    return dir_make(layer, 0700, err) && layer_lock(layer, lock, err);
}

void layer_add_overlay(const char *layer, const struct mount *mount, struct invocation *invocation)
{
    AUTO_FREE char *changes = text_format("%s/changes%s", layer, mount->target);
    AUTO_FREE char *work = text_format("%s/" WORK "%s", layer, mount->target);
    struct stat lower;

    /* The sandbox sees the upper directory's mode in place of the lower one's. */
    if (stat(mount->source, &lower) == 0 &&
        dir_make(changes, (lower.st_mode & ACCESSPERMS) | S_IRWXU, IGNORE_ERR) &&
        dir_make(work, 0700, IGNORE_ERR))
        invocation_add(invocation, "--overlay-src", mount->source, "--overlay", changes, work,
                       NULL);
    else
        invocation->failure = errno;
}

void layer_close(const char *layer, const struct layout *layout)
{
    AUTO_FREE char *work = text_format("%s/" WORK, layer);

    for (const struct mount *mount = layout->mounts; mount; mount = mount->next) {
        /* The kernel makes this one, with no permissions. */
        AUTO_FREE char *closed = text_format("%s/" WORK "%s/work", layer, mount->target);
        if (mount->kind == MOUNT_WRITE)
            (void)chmod(closed, 0700);
    }
    if (!dir_remove(work, IGNORE_ERR))
        (void)err_report(IGNORE_ERR);
}
