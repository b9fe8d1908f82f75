#include "store/draft.h"

#include "base/file.h"
#include "base/text.h"
#include "store/handle.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

/* A database and the files beside it that are about its contents. */
static const char *const endings[] = {"", "-wal", "-shm", "-journal", NEWEST_ENDING};

bool draft_start(const char *target, struct draft *out, struct err *err)
{
    AUTO_FREE char *path = text_format("%s.draft-XXXXXX", target);

    AUTO_CLOSE int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return err_errno(err, "cannot create %s", target);
    out->path = MOVE(path);
    return true;
}

void give_to_directory_owner(const char *path)
{
    AUTO_FREE char *copy = geteuid() == 0 ? xstrdup(path) : NULL;
    struct stat directory, file;

    /* That owner could have put a link to somebody else's file in its place. */
    AUTO_CLOSE int fd = copy ? open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 1 &&
        stat(dirname(copy), &directory) == 0 && directory.st_uid != file.st_uid)
        (void)!fchownat(fd, "", directory.st_uid, directory.st_gid, AT_EMPTY_PATH);
}

int open_beside(const char *path, const char *ending, int flags, struct stat *info)
{
    AUTO_FREE char *name = text_format("%s%s", path, ending);
    AUTO_CLOSE int fd = open(name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);

    /* Root must not overwrite a file that the directory's owner has linked here. */
    if (fd < 0 || fstat(fd, info) < 0 || !S_ISREG(info->st_mode) ||
        (flags & O_CREAT && info->st_nlink != 1))
        return -1;
    if (flags & O_CREAT && info->st_size == 0)
        give_to_directory_owner(name);
    return MOVE_FD(fd);
}

static int rename_new(const char *from, const char *to)
{
    int result = renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);

    /* NFS and some others lack the flag, but have links. */
    if (result < 0 && (errno == EINVAL || errno == ENOSYS))
        return link(from, to) < 0 ? -1 : unlink(from);
    return result;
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

bool database_rename(const char *from, const char *to, struct err *err)
{
    /* The main file goes first: if it stayed behind without its WAL, it would lack commits. */
    for (size_t i = 0; i < COUNT(endings); i++) {
        AUTO_FREE char *old = text_format("%s%s", from, endings[i]);
        AUTO_FREE char *new = text_format("%s%s", to, endings[i]);
        if (rename_new(old, new) < 0 && errno != ENOENT)
            return err_errno(err, "cannot move %s to %s", old, new);
    }
    return true;
}

void draft_drop(struct draft *draft)
{
    for (size_t i = 0; draft->path && i < COUNT(endings); i++) {
        AUTO_FREE char *path = text_format("%s%s", draft->path, endings[i]);
        (void)unlink(path);
    }
    free(MOVE(draft->path));
}
