#include "broker/sandbox/etc_scan.h"

#include "base/file.h"
#include "base/json.h"
#include "broker/sandbox/embedded.h"
#include "broker/sandbox/etc_filter.h"
#include "broker/sandbox/tree.h"

#include <dirent.h>
#include <fcntl.h>

enum { BOOT_ID_MAX = 64 };

static void note_version(struct etc_scan *scan, const struct stat *info)
{
    const int64_t version[] = {(int64_t)info->st_ino, info->st_size, info->st_ctim.tv_sec,
                               info->st_ctim.tv_nsec};

    buf_add(&scan->versions, version, sizeof version);
}

/* Root's sandbox owns the system's files, so only what everybody may read counts. */
static bool is_public(mode_t mode)
{
    const mode_t needed = S_ISDIR(mode) ? S_IROTH | S_IXOTH : S_IROTH;

    return (S_ISDIR(mode) || S_ISREG(mode)) && (mode & needed) == needed;
}

static bool scan_entry(void *context, const struct tree_entry *entry)
{
    struct etc_scan *scan = context;
    struct stat info = {.st_mode = S_IFLNK};

    if (entry->type == DT_DIR &&
        json_has_string(json_object_get(scan->rules, "skipped"), entry->path))
        return false;
    /* Most entries are links, and a link cannot change unless its directory does. */
    if (entry->type != DT_LNK) {
        if (fstatat(entry->dir, entry->name, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
            !is_public(info.st_mode))
            return false;
        note_version(scan, &info);
    }
    ARRAY_ADD(&scan->entries, (struct etc_entry){arena_text(&scan->paths, entry->path),
                                                 info.st_mode, info.st_dev, info.st_ino});
    return true;
}

static void *scan_host(void *context)
{
    static const char *const inputs[] = {"/etc", DPKG_STATUS, "/proc/self/exe"};
    struct etc_scan *scan = context;
    struct stat info;
    struct err ignored;

    /* A copy is not synced, so none from before a restart of the machine is trusted. */
    (void)!file_read("/proc/sys/kernel/random/boot_id", BOOT_ID_MAX, &scan->versions, &ignored);
    for (size_t i = 0; i < COUNT(inputs); i++)
        if (stat(inputs[i], &info) == 0)
            note_version(scan, &info);
    (void)tree_walk("/etc", "", scan_entry, scan);
    return NULL;
}

void etc_scan_start(struct etc_scan *scan)
{
    scan->rules = embedded_load("etc");
    scan->running = pthread_create(&scan->thread, NULL, scan_host, scan) == 0;
    if (!scan->running)
        (void)scan_host(scan);
}

void etc_scan_await(struct etc_scan *scan)
{
    if (scan->running)
        (void)pthread_join(scan->thread, NULL);
    scan->running = false;
}

void etc_scan_drop(struct etc_scan *scan)
{
    etc_scan_await(scan);
    json_decref(MOVE(scan->rules));
    free(MOVE(scan->entries.at));
    buf_drop(&scan->versions);
    arena_drop(&scan->paths);
}
