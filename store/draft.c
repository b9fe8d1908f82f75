/* New stores, backups and restored stores are built beside their target, then renamed. */
#include "base/file.h"
#include "base/text.h"
#include "store/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

bool draft_start(const char *target, struct draft *out, struct err *err)
{
    AUTO_FREE char *path = text_format("%s.draft-XXXXXX", target);

    if (!path)
        return err_no_memory(err);
    AUTO_CLOSE int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return err_errno(err, "cannot create %s", target);
    out->path = MOVE(path);
    return true;
}

static int rename_new(const char *from, const char *to)
{
    int result = renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);

    /* NFS and some others lack the flag, but have links. */
    return result < 0 && (errno == EINVAL || errno == ENOSYS) ? link(from, to) : result;
}

bool draft_publish(struct draft *draft, const char *target, bool replace, struct err *err)
{
    if (!file_sync(draft->path, err))
        return false;
    if ((replace ? rename(draft->path, target) : rename_new(draft->path, target)) == 0)
        return file_sync(target, err);
    if (errno == EEXIST)
        return err_set(err, ERR_CONFLICT, "choose another name", "%s already exists", target);
    return err_errno(err, "cannot create %s", target);
}

void remove_side_files(const char *path)
{
    static const char *const endings[] = {"-wal", "-shm", "-journal"};

    for (size_t i = 0; i < COUNT(endings); i++) {
        AUTO_FREE char *side = text_format("%s%s", path, endings[i]);
        if (side)
            (void)unlink(side);
    }
}

void draft_drop(struct draft *draft)
{
    if (!draft->path)
        return;
    (void)unlink(draft->path);
    remove_side_files(draft->path);
    free(MOVE(draft->path));
}
