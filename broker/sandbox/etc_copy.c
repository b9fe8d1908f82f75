#include "broker/sandbox/etc_copy.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "broker/sandbox/embedded.h"
#include "broker/sandbox/etc_filter.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/sight.h"
#include "broker/sandbox/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

enum { NAME_BYTES = 16, BOOT_ID_MAX = 64, UNUSED_COPY_KEPT_MS = HOUR_MS };

/* What the host's /etc has at a path, as far as the sandbox may come to see it. */
struct etc_entry {
    const char *path; /* below /etc */
    mode_t mode;
};

struct etc_survey {
    const struct layout *layout;
    const struct hiding *hiding;
    const struct privacy *privacy;
    json_t *rules;
    ARRAY(const struct mount *) mounts; /* those that lie directly on the copy */
    ARRAY(struct etc_entry) entries;    /* parents before children */
    struct arena paths;
    struct buf facts; /* all that decides what the copy holds */
};

static void etc_survey_drop(struct etc_survey *survey)
{
    json_decref(survey->rules);
    free(survey->mounts.at);
    free(survey->entries.at);
    arena_drop(&survey->paths);
    buf_drop(&survey->facts);
}

static const char *below_etc(const struct mount *mount)
{
    return mount->target + strlen("/etc/");
}

static void note_text(struct etc_survey *survey, const char *text)
{
    buf_add(&survey->facts, text, strlen(text) + 1);
}

static void note_version(struct etc_survey *survey, const struct stat *info)
{
    const int64_t version[] = {(int64_t)info->st_ino, info->st_size, info->st_ctim.tv_sec,
                               info->st_ctim.tv_nsec};

    buf_add(&survey->facts, version, sizeof version);
}

static bool needs_directory(const struct mount *mount)
{
    struct stat info;

    return sight_is_bind(mount) ? stat(mount->source, &info) == 0 && S_ISDIR(info.st_mode)
                                : mount->kind == MOUNT_MEMORY || mount->kind == MOUNT_CLOSED;
}

static void survey_mounts(struct etc_survey *survey)
{
    for (const struct mount *mount = survey->layout->mounts; mount; mount = mount->next) {
        bool direct = text_starts(mount->target, "/etc/");

        for (size_t i = 0; direct && i < survey->mounts.count; i++)
            direct = !path_within(mount->target, survey->mounts.at[i]->target);
        if (!direct)
            continue;
        ARRAY_ADD(&survey->mounts, mount);
        note_text(survey, mount->target);
        note_text(survey, mount->kind == MOUNT_LINK ? mount->source
                          : needs_directory(mount)  ? "directory"
                                                    : "file");
    }
}

/* A mount needs real directories above it, and a place that is neither a link nor full. */
static bool is_in_the_way(const struct etc_survey *survey, const struct tree_entry *entry)
{
    for (size_t i = 0; i < survey->mounts.count; i++) {
        const char *rest = path_within(below_etc(survey->mounts.at[i]), entry->path);

        if (rest && (!*rest || entry->type != DT_DIR))
            return true;
    }
    return false;
}

static bool is_hidden(const struct etc_survey *survey, const char *path)
{
    AUTO_FREE char *source = survey->hiding->rules.count ? text_format("/etc/%s", path) : NULL;

    return source && hiding_hides(survey->hiding, source);
}

/* Root's sandbox owns the system's files, so only what everybody may read counts. */
static bool is_public(const struct etc_survey *survey, const struct stat *info)
{
    const mode_t needed = S_ISDIR(info->st_mode) ? S_IROTH | S_IXOTH : S_IROTH;

    return (S_ISDIR(info->st_mode) || S_ISREG(info->st_mode)) &&
           (info->st_mode & needed) == needed && !privacy_names(survey->layout->privacy, info) &&
           !privacy_names(survey->privacy, info);
}

static bool survey_entry(void *context, const struct tree_entry *entry)
{
    struct etc_survey *survey = context;
    struct stat info = {.st_mode = S_IFLNK};

    if (is_in_the_way(survey, entry) || is_hidden(survey, entry->path) ||
        (entry->type == DT_DIR &&
         json_has_string(json_object_get(survey->rules, "skipped"), entry->path)))
        return false;
    /* Most entries are links, and a link cannot change unless its directory does. */
    if (entry->type != DT_LNK) {
        if (fstatat(entry->dir, entry->name, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
            !is_public(survey, &info))
            return false;
        note_version(survey, &info);
    }
    note_text(survey, entry->path);
    ARRAY_ADD(&survey->entries,
              (struct etc_entry){arena_text(&survey->paths, entry->path), info.st_mode});
    return true;
}

/* A copy is not synced, so none from before a restart of the machine is trusted. */
static void survey_host(struct etc_survey *survey)
{
    static const char *const inputs[] = {"/etc", DPKG_STATUS, "/proc/self/exe"};
    struct stat info;

    if (!file_read("/proc/sys/kernel/random/boot_id", BOOT_ID_MAX, &survey->facts, IGNORE_ERR))
        note_text(survey, "");
    for (size_t i = 0; i < COUNT(inputs); i++)
        if (stat(inputs[i], &info) == 0)
            note_version(survey, &info);
    (void)tree_walk("/etc", "", survey_entry, survey);
}

static char *name_copy(const struct etc_survey *survey, const char *shelf)
{
    uint8_t digest[NAME_BYTES];
    AUTO(buf) path = {0};

    (void)crypto_generichash(digest, sizeof digest, (const uint8_t *)survey->facts.data,
                             survey->facts.len, NULL, 0);
    buf_printf(&path, "%s/", shelf);
    buf_add_hex(&path, digest, sizeof digest);
    return buf_take(&path);
}

static bool make_link(const char *source, const char *path, struct err *err)
{
    return symlink(source, path) == 0 || err_errno(err, "cannot create %s", path);
}

static bool copy_entry(struct etc_filter *filter, const struct etc_entry *entry, const char *copy,
                       struct err *err)
{
    AUTO_FREE char *from = text_format("/etc/%s", entry->path);
    AUTO_FREE char *to = path_join(copy, NULL, entry->path);
    AUTO(buf) bytes = {0};
    char link[PATH_MAX] = "";

    if (S_ISDIR(entry->mode))
        return dir_make(to, 0755, err);
    if (S_ISLNK(entry->mode))
        return readlink(from, link, sizeof link - 1) < 0 || make_link(link, to, err);
    return !etc_filter_admit(filter, entry->path, &bytes) ||
           file_create(to, entry->mode & S_IXOTH ? 0755 : 0644, bytes.data, bytes.len, err);
}

static bool make_place(const struct mount *mount, const char *copy, struct err *err)
{
    AUTO_FREE char *path = path_join(copy, NULL, below_etc(mount)), *above = xstrdup(path);

    path_up(above);
    if (!dir_make(above, 0755, err))
        return false;
    return mount->kind == MOUNT_LINK ? make_link(mount->source, path, err)
           : needs_directory(mount)  ? dir_make(path, 0755, err)
                                     : file_create(path, 0644, "", 0, err);
}

static bool fill(const struct etc_survey *survey, const char *copy, struct err *err)
{
    AUTO(etc_filter) filter;

    etc_filter_open(&filter, survey->rules);
    for (size_t i = 0; i < survey->entries.count; i++)
        if (!copy_entry(&filter, &survey->entries.at[i], copy, err))
            return false;
    for (size_t i = 0; i < survey->mounts.count; i++)
        if (!make_place(survey->mounts.at[i], copy, err))
            return false;
    return etc_filter_finish(&filter, copy, err);
}

/* A locked descriptor of the directory, or -1. */
static int hold(int parent, const char *path, int how)
{
    AUTO_CLOSE int dir = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);

    return dir >= 0 && TEMP_FAILURE_RETRY(flock(dir, how)) == 0 ? MOVE_FD(dir) : -1;
}

static bool remove_if_unused(void *shelf, const struct tree_entry *entry)
{
    AUTO_CLOSE int copy = hold(entry->dir, entry->name, LOCK_EX | LOCK_NB);
    struct stat info;

    if (copy >= 0 && fstat(copy, &info) == 0 &&
        llabs(clock_wall() - tree_changed_at(&info)) > UNUSED_COPY_KEPT_MS)
        (void)!tree_remove(shelf, entry->name, IGNORE_ERR);
    return false;
}

/* The caller has the shelf's lock. A copy gets its name only once it is whole. */
static bool make_copy(const struct etc_survey *survey, char *shelf, const char *copy,
                      struct err *err)
{
    AUTO_FREE char *draft = path_join(shelf, NULL, "draft");

    (void)tree_walk(shelf, "", remove_if_unused, shelf);
    return dir_remove(draft, err) && dir_make(draft, 0755, err) && fill(survey, draft, err) &&
           (rename(draft, copy) == 0 || err_errno(err, "cannot create %s", copy));
}

static bool obtain(const struct etc_survey *survey, char *shelf, const char *copy, int *lock,
                   struct err *err)
{
    if (!dir_make(shelf, 0700, err))
        return false;
    AUTO_CLOSE int turn = hold(AT_FDCWD, shelf, LOCK_EX);
    if (turn < 0)
        return err_errno(err, "cannot lock %s", shelf);
    if (access(copy, F_OK) < 0 && !make_copy(survey, shelf, copy, err))
        return false;
    *lock = hold(AT_FDCWD, copy, LOCK_SH);
    return *lock >= 0 || err_errno(err, "cannot lock %s", copy);
}

/* Nothing can be created in a read-only mount: the copy has the links, and a file is mounted. */
static void lay_mounts_on_copy(struct layout *layout, const struct etc_survey *survey)
{
    for (struct mount **place = &layout->mounts; *place;) {
        struct mount *mount = *place;
        bool direct = false;

        for (size_t i = 0; i < survey->mounts.count; i++)
            direct |= survey->mounts.at[i] == mount;
        const bool is_file = direct && mount->kind == MOUNT_FILE;
        if (is_file)
            mount->kind = MOUNT_COPY;
        /* A mount of the user's cannot lie on such a file, so it takes its place. */
        if ((direct && mount->kind == MOUNT_LINK) ||
            (is_file && layout_covering(layout, mount->target) != mount))
            *place = mount->next;
        else
            place = &mount->next;
    }
}

bool etc_copy_add(struct layout *layout, const struct hiding *hiding, const struct privacy *privacy,
                  const char *home, int *lock, struct err *err)
{
    AUTO(etc_survey) survey = {layout, hiding, privacy, embedded_load("etc")};
    AUTO_FREE char *shelf = path_join(home, NULL, "etc");

    /* The user has mounted another. */
    if (layout_covering(layout, "/etc"))
        return true;
    survey_mounts(&survey);
    survey_host(&survey);
    AUTO_FREE char *copy = name_copy(&survey, shelf);
    if (!obtain(&survey, shelf, copy, lock, err))
        return err_prefix(err, "cannot prepare the sandbox's /etc");
    lay_mounts_on_copy(layout, &survey);
    layout_add(layout, MOUNT_OWN_READ, copy, "/etc");
    return true;
}
