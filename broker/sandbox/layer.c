#include "broker/sandbox/layer.h"

#include "base/file.h"
#include "base/text.h"
#include "broker/sandbox/bwrap.h"
#include "broker/sandbox/path.h"

#include <stdlib.h>
#include <sys/stat.h>

static bool check_mount(const struct layout *layout, const struct mount *mount, struct err *err)
{
    const struct mount *other;
    struct stat info;

    if (stat(mount->source, &info) < 0 || !S_ISDIR(info.st_mode))
        return err_set(err, ERR_USAGE, "mount it read-only, or mount its directory",
                       "with --overlay a writable mount must be a directory, and %s is not",
                       mount->source);
    TAILQ_FOREACH(other, &layout->mounts, entry)
    if (other != mount && other->kind == MOUNT_WRITE && path_within(mount->target, other->target))
        return err_set(err, ERR_USAGE, "keep only the outer one",
                       "with --overlay the writable mount %s cannot lie in %s", mount->target,
                       other->target);
    return true;
}

bool layer_open(const char *layer, const struct layout *layout, const char *bwrap, struct err *err)
{
    const struct mount *mount;
    unsigned version;

    if (!bwrap_version(bwrap, &version, err))
        return false;
    if (version < BWRAP_WITH_OVERLAY)
        return err_set(err, ERR_UNSUPPORTED,
                       "upgrade bubblewrap, or run in a copy of the directory",
                       "--overlay needs bubblewrap 0.%d or newer, and %s is 0.%u",
                       BWRAP_WITH_OVERLAY, bwrap, version);
    TAILQ_FOREACH(mount, &layout->mounts, entry)
    if (mount->kind == MOUNT_WRITE && !check_mount(layout, mount, err))
        return false;
    AUTO_FREE char *existing = realpath(layer, NULL);
    if (layout_lets_write(layout, existing ? existing : layer))
        return err_set(err, ERR_USAGE, "choose a directory outside it with --layer",
                       "the layer %s lies in a directory that it would cover", layer);
    return dir_make(layer, 0700, err);
}

bool layer_dirs_make(const char *layer, const struct mount *mount, struct layer_dirs *out)
{
    struct err ignored;
    struct stat lower;

    out->changes = text_format("%s/changes%s", layer, mount->target);
    out->work = text_format("%s/work%s", layer, mount->target);
    /* The sandbox sees the upper directory's mode in place of the lower one's. */
    return out->changes && out->work && stat(mount->source, &lower) == 0 &&
           dir_make(out->changes, (lower.st_mode & ACCESSPERMS) | S_IRWXU, &ignored) &&
           dir_make(out->work, 0700, &ignored);
}

void layer_dirs_drop(struct layer_dirs *dirs)
{
    free(MOVE(dirs->changes));
    free(MOVE(dirs->work));
}

void layer_close(const char *layer, const struct layout *layout)
{
    AUTO_FREE char *work = text_format("%s/work", layer);
    const struct mount *mount;
    struct err ignored;

    TAILQ_FOREACH(mount, &layout->mounts, entry)
    {
        AUTO_FREE char *closed = text_format("%s/work%s/work", layer, mount->target);
        if (closed && mount->kind == MOUNT_WRITE)
            (void)chmod(closed, 0700);
    }
    if (work && !dir_remove(work, &ignored))
        (void)err_report(&ignored);
}
