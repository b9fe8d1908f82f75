#include "tests/support/fault_vfs.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { IMAGES_MAX = 16 };

/* A write, or without bytes a truncation to `offset`. */
struct change {
    struct change *next;
    sqlite3_int64 offset;
    int len;
    char bytes[];
};

/* What the disk would hold of one file. */
struct image {
    char *path;
    char *synced;
    sqlite3_int64 synced_len;
    struct change *changes, **end;
};

/* The real file, whose methods are swapped for ours, comes first; this stands behind it. */
struct extra {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *real;
    struct image *image;
};

static sqlite3_vfs *real_vfs;
static struct fault_plan *current_plan;
static struct image images[IMAGES_MAX];
static bool remembering;

static void require(bool condition)
{
    if (!condition)
        abort();
}

static struct extra *extra_of(sqlite3_file *file)
{
    return (struct extra *)((char *)file + real_vfs->szOsFile);
}

static bool is_broken(void)
{
    return current_plan->lasting && current_plan->struck;
}

static bool must_fail(void)
{
    bool fails = is_broken() || (current_plan->countdown > 0 && --current_plan->countdown == 0);

    current_plan->struck += fails;
    return fails;
}

static void drop_changes(struct image *image)
{
    while (image->changes) {
        struct change *change = image->changes;
        image->changes = change->next;
        free(change);
    }
    image->end = &image->changes;
}

static void drop_image(struct image *image)
{
    drop_changes(image);
    free(image->path);
    free(image->synced);
    *image = (struct image){0};
}

static void note_change(sqlite3_file *file, const void *bytes, int len, sqlite3_int64 offset)
{
    struct image *image = extra_of(file)->image;

    if (!image)
        return;
    struct change *change = calloc(1, sizeof *change + (size_t)len);
    require(change);
    change->offset = offset;
    change->len = len;
    memcpy(change->bytes, bytes, (size_t)len);
    *image->end = change;
    image->end = &change->next;
}

static void note_sync(sqlite3_file *file)
{
    const struct extra *extra = extra_of(file);
    struct image *image = extra->image;

    require(extra->real->xFileSize(file, &image->synced_len) == SQLITE_OK);
    free(image->synced);
    image->synced = malloc((size_t)image->synced_len + 1);
    require(image->synced &&
            extra->real->xRead(file, image->synced, (int)image->synced_len, 0) == SQLITE_OK);
    drop_changes(image);
}

/* A write that fails has written its first half, as one that runs out of room may. */
static int write_file(sqlite3_file *file, const void *bytes, int len, sqlite3_int64 offset)
{
    if (is_broken())
        return SQLITE_IOERR_WRITE;
    bool fails = must_fail();
    len = fails ? len / 2 : len;
    if (len > 0)
        note_change(file, bytes, len, offset);
    int result = extra_of(file)->real->xWrite(file, bytes, len, offset);
    return fails ? SQLITE_IOERR_WRITE : result;
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 size)
{
    if (must_fail())
        return SQLITE_IOERR_TRUNCATE;
    note_change(file, "", 0, size);
    return extra_of(file)->real->xTruncate(file, size);
}

static int sync_file(sqlite3_file *file, int flags)
{
    if (must_fail())
        return SQLITE_IOERR_FSYNC;
    if (current_plan->sync_ms > 0)
        (void)usleep((useconds_t)current_plan->sync_ms * 1000);
    if (current_plan->lying)
        return SQLITE_OK;
    if (!extra_of(file)->image)
        return extra_of(file)->real->xSync(file, flags);
    note_sync(file);
    return SQLITE_OK;
}

static struct image *find_image(const char *path)
{
    for (size_t i = 0; i < IMAGES_MAX; i++)
        if (path ? images[i].path && strcmp(images[i].path, path) == 0 : !images[i].path)
            return &images[i];
    return NULL;
}

static void attach_image(sqlite3_file *file, const char *path)
{
    struct extra *extra = extra_of(file);

    extra->image = find_image(path);
    if (extra->image)
        return;
    extra->image = find_image(NULL);
    require(extra->image);
    extra->image->path = strdup(path);
    require(extra->image->path);
    note_sync(file);
}

static int open_file(sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags,
                     int *out_flags)
{
    struct extra *extra = extra_of(file);
    int result = real_vfs->xOpen(real_vfs, path, file, flags, out_flags);

    (void)vfs;
    if (result != SQLITE_OK)
        return result;
    *extra = (struct extra){.methods = *file->pMethods, .real = file->pMethods};
    extra->methods.xWrite = write_file;
    extra->methods.xTruncate = truncate_file;
    extra->methods.xSync = sync_file;
    file->pMethods = &extra->methods;
    if (remembering && path)
        attach_image(file, path);
    return SQLITE_OK;
}

static int delete_file(sqlite3_vfs *vfs, const char *path, int sync_directory)
{
    struct image *image = find_image(path);

    (void)vfs;
    if (is_broken())
        return SQLITE_IOERR_DELETE;
    if (image)
        drop_image(image);
    return real_vfs->xDelete(real_vfs, path, sync_directory);
}

void fault_vfs_install(struct fault_plan *plan, bool remember)
{
    static sqlite3_vfs vfs;

    current_plan = plan;
    remembering = remember;
    real_vfs = sqlite3_vfs_find(NULL);
    require(real_vfs);
    vfs = *real_vfs;
    vfs.zName = "faults";
    vfs.szOsFile += (int)sizeof(struct extra);
    vfs.xOpen = open_file;
    vfs.xDelete = delete_file;
    require(sqlite3_vfs_register(&vfs, true) == SQLITE_OK);
}

void fault_vfs_lose_power(unsigned percent_kept, unsigned seed)
{
    for (size_t i = 0; i < IMAGES_MAX; i++) {
        const struct image *image = &images[i];
        int fd = image->path ? open(image->path, O_WRONLY | O_TRUNC | O_CLOEXEC) : -1;

        if (fd < 0)
            continue;
        require(write(fd, image->synced, (size_t)image->synced_len) == image->synced_len);
        for (const struct change *change = image->changes; change; change = change->next)
            if ((unsigned)rand_r(&seed) % 100 < percent_kept)
                require(change->len ? pwrite(fd, change->bytes, (size_t)change->len,
                                             change->offset) == change->len
                                    : ftruncate(fd, change->offset) == 0);
        require(close(fd) == 0);
    }
    fault_vfs_forget();
}

void fault_vfs_forget(void)
{
    for (size_t i = 0; i < IMAGES_MAX; i++)
        drop_image(&images[i]);
}
