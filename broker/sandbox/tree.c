#include "broker/sandbox/tree.h"

#include "base/file.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum { TREE_DEPTH_MAX = 200, COMPARED_AT_ONCE = 32 << 10 };
enum { DIRECTORY_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC };

/* The directory that holds a path, and the path's last name. */
struct parent {
    int dir;
    const char *name;
    bool unlocked; /* `mode` must be put back */
    mode_t mode;
};

enum purpose { TO_LOOK, TO_CHANGE, TO_CREATE };

/* fchmod does not take a descriptor that was opened with O_PATH. */
static bool set_mode(int fd, mode_t mode)
{
    AUTO_FREE char *path = text_format("/proc/self/fd/%d", fd);

    return chmod(path, mode & ALLPERMS) == 0;
}

static void parent_drop(struct parent *parent)
{
    const int cause = errno;

    if (parent->unlocked)
        (void)set_mode(parent->dir, parent->mode);
    fd_drop(&parent->dir);
    errno = cause;
}

static bool is_plain_name(const char *name)
{
    errno = EINVAL;
    return !TEXT_IN(name, "", ".", "..");
}

/* On failure `dir` is -1, so that whatever uses it fails too. */
static struct parent parent_of(const char *root, const char *path, enum purpose purpose)
{
    AUTO_CLOSE int dir = open(root, DIRECTORY_FLAGS);
    struct stat info;

    for (const char *slash; dir >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        AUTO_FREE char *name = xstrndup(path, (size_t)(slash - path));
        AUTO_CLOSE int above = MOVE_FD(dir);

        if (!is_plain_name(name))
            break;
        dir = openat(above, name, DIRECTORY_FLAGS | O_NOFOLLOW);
        if (dir < 0 && errno == ENOENT && purpose == TO_CREATE && mkdirat(above, name, 0777) == 0)
            dir = openat(above, name, DIRECTORY_FLAGS | O_NOFOLLOW);
    }
    if (dir < 0 || !is_plain_name(path) || fstat(dir, &info) < 0)
        return (struct parent){-1, path};
    const bool unlocked = purpose != TO_LOOK && (info.st_mode & S_IRWXU) != S_IRWXU &&
                          set_mode(dir, info.st_mode | S_IRWXU);
    return (struct parent){MOVE_FD(dir), path, unlocked, info.st_mode};
}

bool tree_stat(const char *root, const char *path, struct stat *out)
{
    AUTO(parent) parent = parent_of(root, path, TO_LOOK);

    return parent.dir >= 0 && fstatat(parent.dir, parent.name, out, AT_SYMLINK_NOFOLLOW) == 0;
}

bool tree_has(const char *root, const char *path)
{
    return tree_stat(root, path, &(struct stat){0});
}

int tree_open(const char *root, const char *path)
{
    AUTO(parent) parent = parent_of(root, path, TO_LOOK);
    AUTO_CLOSE int found = openat(parent.dir, parent.name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat info;

    if (found < 0 || fstat(found, &info) < 0 || !S_ISREG(info.st_mode))
        return -1;
    /* Through the descriptor, since the name may be a pipe's by now. */
    AUTO_FREE char *again = text_format("/proc/self/fd/%d", found);
    const bool unlocked = !(info.st_mode & S_IRUSR) && set_mode(found, info.st_mode | S_IRUSR);
    const int file = open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (unlocked)
        (void)set_mode(found, info.st_mode);
    return file;
}

bool tree_read(const char *root, const char *path, size_t max, struct buf *out)
{
    AUTO_CLOSE int file = tree_open(root, path);

    return file >= 0 && fd_read_all(file, max, out, IGNORE_ERR);
}

/* Where a link points, from malloc; NULL if it is no link. */
static char *read_link(const char *root, const char *path)
{
    AUTO(parent) parent = parent_of(root, path, TO_LOOK);
    char target[PATH_MAX];
    const ssize_t len = readlinkat(parent.dir, parent.name, target, sizeof target);

    return len > 0 ? xstrndup(target, (size_t)len) : NULL;
}

static bool same_contents(const char *root, const char *other_root, const char *path)
{
    AUTO_CLOSE int one = tree_open(root, path), other = tree_open(other_root, path);
    char ours[COMPARED_AT_ONCE], theirs[COMPARED_AT_ONCE];
    ssize_t got;

    while ((got = read(one, ours, sizeof ours)) > 0)
        if (read(other, theirs, (size_t)got) != got || memcmp(ours, theirs, (size_t)got) != 0)
            return false;
    return got == 0 && other >= 0;
}

static bool stat_file(const char *root, const char *path, struct stat *out)
{
    return tree_stat(root, path, out) && !S_ISDIR(out->st_mode);
}

bool tree_same(const char *root, const char *other_root, const char *path)
{
    struct stat one, other;
    const bool has_one = stat_file(root, path, &one);
    const bool has_other = stat_file(other_root, path, &other);

    if (!has_one || !has_other)
        return has_one == has_other;
    if (((one.st_mode ^ other.st_mode) & (S_IFMT | S_IXUSR)) || one.st_size != other.st_size)
        return false;
    if (!S_ISLNK(one.st_mode))
        return same_contents(root, other_root, path);
    AUTO_FREE char *target = read_link(root, path), *other_target = read_link(other_root, path);
    return text_equal(target, other_target);
}

static struct short_text draft_name(void)
{
    struct short_text name;

    (void)snprintf(name.text, sizeof name.text, ".chit-%08" PRIx32 ".lock", randombytes_random());
    return name;
}

/* Gives a draft its real name if it is `complete`, and else removes it. */
static bool publish(const struct parent *parent, const char *draft, bool complete)
{
    if (complete && (renameat(parent->dir, draft, parent->dir, parent->name) == 0 ||
                     (errno == EISDIR && unlinkat(parent->dir, parent->name, AT_REMOVEDIR) == 0 &&
                      renameat(parent->dir, draft, parent->dir, parent->name) == 0)))
        return true;
    const int cause = errno;
    (void)unlinkat(parent->dir, draft, 0);
    errno = cause;
    return false;
}

static bool cannot_write(const char *root, const char *path, struct err *err)
{
    return err_errno(err, "cannot write %s/%s", root, path);
}

static int open_draft(const struct parent *parent, const char *draft, mode_t mode)
{
    return parent->dir < 0
               ? -1
               : openat(parent->dir, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

bool tree_write(const char *root, const char *path, struct reader bytes, struct err *err)
{
    const struct short_text draft = draft_name();
    AUTO(parent) parent = parent_of(root, path, TO_CREATE);
    AUTO_CLOSE int file = open_draft(&parent, draft.text, 0666);

    return publish(&parent, draft.text,
                   file >= 0 && fd_write_all(file, bytes.at, bytes.left, err)) ||
           cannot_write(root, path, err);
}

bool tree_link(const char *root, const char *path, const char *target, struct err *err)
{
    const struct short_text draft = draft_name();
    AUTO(parent) parent = parent_of(root, path, TO_CREATE);

    return publish(&parent, draft.text,
                   parent.dir >= 0 && symlinkat(target, parent.dir, draft.text) == 0) ||
           cannot_write(root, path, err);
}

bool tree_make_dir(const char *root, const char *path, struct err *err)
{
    AUTO_FREE char *inside = text_format("%s/x", path);
    AUTO(parent) parent = parent_of(root, inside, TO_CREATE);

    return parent.dir >= 0 || cannot_write(root, path, err);
}

/* Only as much as the file had at first: a log may grow faster than it is copied. */
static bool pour(int from, int to, const struct stat *info)
{
    off_t at = 0;
    ssize_t put = 1;

    /* The first call shares blocks where the file system can; the second works between two. */
    while (at < info->st_size && copy_file_range(from, &at, to, NULL, info->st_size - at, 0) > 0)
        continue;
    while (at < info->st_size && put > 0)
        put = sendfile(to, from, &at, info->st_size - at);
    return put >= 0 && fchmod(to, (info->st_mode & ACCESSPERMS) | S_IRUSR) == 0 &&
           futimens(to, (struct timespec[]){info->st_atim, info->st_mtim}) == 0;
}

bool tree_receive(int file, const char *root, const char *path, struct err *err)
{
    const struct short_text draft = draft_name();
    AUTO(parent) parent = parent_of(root, path, TO_CREATE);
    AUTO_CLOSE int copy = open_draft(&parent, draft.text, 0600);
    struct stat info;

    return publish(&parent, draft.text,
                   copy >= 0 && fstat(file, &info) == 0 && pour(file, copy, &info)) ||
           cannot_write(root, path, err);
}

struct copying {
    const char *from_root, *from, *root, *path;
    struct err *err;
    bool failed;
};

static bool copy_one(const struct copying *job, const char *from, unsigned char type)
{
    AUTO_FREE char *path = text_format("%s%s", job->path, from + strlen(job->from));
    AUTO_FREE char *target = type == DT_LNK ? read_link(job->from_root, from) : NULL;
    AUTO_CLOSE int file = type == DT_REG ? tree_open(job->from_root, from) : -1;

    if (type == DT_DIR)
        return tree_make_dir(job->root, path, job->err);
    if (target)
        return tree_link(job->root, path, target, job->err);
    if (file >= 0)
        return tree_receive(file, job->root, path, job->err);
    return (type != DT_REG && type != DT_LNK) ||
           err_errno(job->err, "cannot read %s/%s", job->from_root, from);
}

static bool copy_entry(void *context, const struct tree_entry *entry)
{
    struct copying *job = context;

    job->failed = job->failed || !copy_one(job, entry->path, entry->type);
    return !job->failed;
}

bool tree_copy(const char *from_root, const char *from, const char *root, const char *path,
               struct err *err)
{
    struct copying job = {from_root, from, root, path, err};
    struct stat info;

    if (!tree_stat(from_root, from, &info))
        return err_errno(err, "cannot read %s/%s", from_root, from);
    if (!copy_one(&job, from, IFTODT(info.st_mode)))
        return false;
    if (S_ISDIR(info.st_mode) && !tree_walk(from_root, from, copy_entry, &job))
        return err_errno(err, "cannot read all of %s/%s", from_root, from);
    return !job.failed;
}

bool tree_move(const char *from_root, const char *from, const char *root, const char *path,
               struct err *err)
{
    AUTO(parent) source = parent_of(from_root, from, TO_CHANGE);
    AUTO(parent) target = parent_of(root, path, TO_CREATE);

    return renameat(source.dir, source.name, target.dir, target.name) == 0 ||
           (tree_copy(from_root, from, root, path, err) && tree_remove(from_root, from, err));
}

static void unlock(int dir, const char *name)
{
    AUTO_CLOSE int found = openat(dir, name, DIRECTORY_FLAGS | O_NOFOLLOW);
    struct stat info;

    if (fstat(found, &info) == 0 && (info.st_mode & S_IRWXU) != S_IRWXU)
        (void)set_mode(found, info.st_mode | S_IRWXU);
}

void tree_unlock(const struct tree_entry *entry)
{
    unlock(entry->dir, entry->name);
}

static DIR *open_listing(int dir, const char *name)
{
    const int fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    return fd < 0 ? NULL : allocated(fdopendir(fd));
}

static bool remove_at(int dir, const char *name, unsigned depth)
{
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
        return true;
    unlock(dir, name);
    DIR *listing = depth < TREE_DEPTH_MAX ? open_listing(dir, name) : NULL;
    if (!listing)
        return false;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (is_plain_name(entry->d_name))
            (void)remove_at(dirfd(listing), entry->d_name, depth + 1);
    (void)closedir(listing);
    return unlinkat(dir, name, AT_REMOVEDIR) == 0;
}

bool tree_remove(const char *root, const char *path, struct err *err)
{
    AUTO(parent) parent = parent_of(root, path, TO_CHANGE);

    return (parent.dir < 0 ? errno == ENOENT || errno == ENOTDIR
                           : remove_at(parent.dir, parent.name, 0)) ||
           err_errno(err, "cannot remove %s/%s", root, path);
}

void tree_prune(const char *root, const char *path, int64_t levels)
{
    AUTO_FREE char *dir = xstrdup(path);

    for (char *slash; levels-- > 0 && (slash = strrchr(dir, '/'));) {
        *slash = '\0';
        AUTO(parent) parent = parent_of(root, dir, TO_CHANGE);
        (void)unlinkat(parent.dir, parent.name, AT_REMOVEDIR);
    }
}

struct tree_walker {
    tree_visit *visit;
    void *context;
    struct buf path;
};

static unsigned char type_of(int dir, const struct dirent *found)
{
    struct stat info;

    if (found->d_type != DT_UNKNOWN || fstatat(dir, found->d_name, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return found->d_type;
    return IFTODT(info.st_mode);
}

static bool walk_at(struct tree_walker *walker, int dir, const char *name, unsigned depth)
{
    DIR *listing = open_listing(dir, name);
    const size_t len = walker->path.len;
    bool whole = true;

    if (!listing)
        return errno == ENOENT || errno == ENOTDIR;
    for (const struct dirent *found; (found = readdir(listing));) {
        if (!is_plain_name(found->d_name))
            continue;
        buf_truncate(&walker->path, len);
        buf_add_text(&walker->path, len ? "/" : "");
        buf_add_text(&walker->path, found->d_name);
        const struct tree_entry entry = {dirfd(listing), found->d_name, walker->path.data,
                                         type_of(dirfd(listing), found), found->d_ino};
        if (walker->visit(walker->context, &entry) && entry.type == DT_DIR)
            whole &= depth < TREE_DEPTH_MAX && walk_at(walker, entry.dir, entry.name, depth + 1);
    }
    (void)closedir(listing);
    return whole;
}

bool tree_walk(const char *root, const char *start, tree_visit *visit, void *context)
{
    AUTO(parent) parent = *start ? parent_of(root, start, TO_LOOK)
                                 : (struct parent){open(root, DIRECTORY_FLAGS), "."};
    struct tree_walker walker = {visit, context};

    if (parent.dir < 0)
        return errno == ENOENT || errno == ENOTDIR;
    buf_add_text(&walker.path, start);
    const bool whole = walk_at(&walker, parent.dir, parent.name, 0);
    buf_drop(&walker.path);
    return whole;
}

int64_t tree_changed_at(const struct stat *info)
{
    return info->st_ctim.tv_sec * 1000 + info->st_ctim.tv_nsec / 1000000;
}

static bool note_entry(void *context, UNUSED const struct tree_entry *entry)
{
    *(bool *)context = false;
    return false;
}

bool tree_is_empty(const char *dir)
{
    bool empty = true;

    return tree_walk(dir, "", note_entry, &empty) && empty;
}
