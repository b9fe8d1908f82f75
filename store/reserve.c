/* Nothing here can fail its caller: without a reserve, a store only needs the disk to have room. */
#include "store/reserve.h"

#include "base/clock.h"
#include "store/db.h"
#include "store/draft.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    STORE_PAGE = 4096,
    WAL_PAGES_MAX = 1000, /* SQLite's default for emptying the WAL */
    WAL_PAGES_MIN = 16,
    /* For moving a full WAL into the main file, and as much again for the step itself. */
    RESERVE_SIZE = 8 << 20,
    TOP_UP_MS = SECOND_MS,
    /* Rebuilding a store holds all requests up, and needs its size in memory and on the disk. */
    REBUILD_PAGES_MAX = (32 << 20) / STORE_PAGE,
};

/* The file is not kept open, so that removing it does free its room. *size is what it holds. */
static int open_reserve(const char *path, int64_t *size)
{
    struct stat info = {0};
    const int fd = open_beside(path, RESERVE_ENDING, O_WRONLY | O_CREAT, &info);

    /* A copy of it may be all holes. */
    *size = info.st_blocks * DEV_BSIZE < info.st_size ? 0 : info.st_size;
    return fd;
}

static int64_t free_room(int fd)
{
    struct statvfs disk;

    if (fstatvfs(fd, &disk) < 0)
        return 0;
    return (int64_t)((geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize);
}

/* Gives the size reached, which a quota or another program may keep below `target`. */
static int64_t grow(int fd, int64_t size, int64_t target)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)target)
        target = (int64_t)limit.rlim_cur;
    for (int64_t step = target - size; step >= STORE_PAGE; step = MIN(step, target - size)) {
        step -= step % STORE_PAGE;
        if (posix_fallocate(fd, size, step) == 0)
            size += step;
        else
            step /= 2;
    }
    (void)!ftruncate(fd, size);
    return size;
}

/* Grows it to `at_least` if the disk allows, and further while that leaves as much free. Returns
 * after how many pages the WAL should be emptied, so that it fits into what is left. */
static int fill(const char *path, int64_t at_least)
{
    int64_t size = 0;
    AUTO_CLOSE int fd = open_reserve(path, &size);

    if (fd < 0 || size >= RESERVE_SIZE)
        return WAL_PAGES_MAX;
    int64_t room = size + free_room(fd);
    if (grow(fd, size, MIN(MAX(MIN(at_least, room), room / 2), RESERVE_SIZE)) >= RESERVE_SIZE)
        return WAL_PAGES_MAX;
    return (int)MAX(WAL_PAGES_MIN, MIN(free_room(fd) / STORE_PAGE / 4, WAL_PAGES_MAX));
}

void reserve_create(const char *path)
{
    (void)fill(path, 0);
}

void reserve_release(struct store *store)
{
    int64_t size = 0;
    AUTO_CLOSE int fd = open_reserve(store->path, &size);

    if (fd >= 0 && ftruncate(fd, 0) == 0)
        store->reserve.released += size;
    store->reserve.is_released = true;
    /* Once it is all in the main file, the WAL is written from its start, in the room it has. */
    if (store->db)
        (void)sqlite3_wal_checkpoint_v2(store->db, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL);
}

void reserve_reclaim(struct store *store)
{
    int wal_pages = fill(store->path, store->reserve.released);

    store->reserve = (struct reserve){.top_up_at = clock_boot() + TOP_UP_MS};
    if (store->db)
        (void)sqlite3_wal_autocheckpoint(store->db, wal_pages);
}

void reserve_top_up(struct store *store)
{
    if (store->lock >= 0 && !store->reserve.is_released && clock_boot() >= store->reserve.top_up_at)
        reserve_reclaim(store);
}

bool store_spare_pages(struct store *store, int64_t *out, struct err *err)
{
    return db_number(
        store,
        "SELECT freelist_count FROM pragma_freelist_count, pragma_auto_vacuum WHERE auto_vacuum",
        NULL, out, err);
}

bool store_shrink(struct store *store, int64_t pages, struct err *err)
{
    AUTO_FREE char *sql = text_format("PRAGMA incremental_vacuum(%lld)", (long long)pages);

    return db_script(store, sql, err);
}

/* A store that was made without SHRINKABLE gets it only by being rebuilt. Until then it reuses its
 * pages, but keeps them. */
static void rebuild_if_small(struct store *store)
{
    static const char pages_to_copy[] =
        "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count,"
        " pragma_auto_vacuum WHERE NOT auto_vacuum";
    int64_t pages = 0;

    if (db_number(store, pages_to_copy, NULL, &pages, IGNORE_ERR) && pages &&
        pages <= REBUILD_PAGES_MAX)
        (void)!db_script(store, SHRINKABLE "VACUUM", IGNORE_ERR);
}

void store_share_room(struct store *store)
{
    reserve_release(store);
    rebuild_if_small(store);
    (void)!store_truncate_wal(store, IGNORE_ERR);
    store->reserve.released = 0;
    reserve_reclaim(store);
}
