#include "broker/sandbox/work/baseline.h"

#include "base/file.h"
#include "broker/sandbox/git/git_settings.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"

#include <fcntl.h>
#include <unistd.h>

/* The settings that decide a file's bytes, or whether it is ignored. */
#define RULES                                                                                      \
    "@(core.@(autocrlf|eol|symlinks|ignorecase|excludesfile|attributesfile)"                       \
    "|extensions.objectformat)"
#define LFS_POINTER "version https://git-lfs.github.com/spec/v1\noid sha256:"

enum { LFS_POINTER_MAX = 1024, LFS_ID_LEN = 64 };

static char *own_dir(const struct work *work, const struct mirror *mirror)
{
    return text_format("%s/sources/%s", work->dir, path_digest(mirror->dir).text);
}

static bool make_own_dir(const struct work *work, const struct mirror *mirror,
                         const struct git_settings *settings, struct err *err)
{
    static const char *const copied[] = {"info/exclude", "info/attributes"};
    AUTO_FREE char *dir = own_dir(work, mirror);
    AUTO_FREE char *objects = text_format("%s/objects\n", mirror->common);
    AUTO(buf) config = {0};

    git_setting_write("core.repositoryformatversion", "1", &config);
    for (size_t i = 0; i < settings->list.count; i++)
        if (git_key_is(settings->list.at[i].key, RULES))
            git_setting_write(settings->list.at[i].key, settings->list.at[i].value, &config);
    if (!dir_make(dir, 0700, err))
        return false;
    for (size_t i = 0; i < COUNT(copied); i++)
        if (tree_has(mirror->common, copied[i]) &&
            !tree_copy(mirror->common, copied[i], dir, copied[i], err))
            return false;
    return tree_write(dir, "config", buf_reader(&config), err) &&
           tree_write(dir, "HEAD", reader_of_text("ref: refs/heads/none\n"), err) &&
           tree_write(dir, "objects/info/alternates", reader_of_text(objects), err) &&
           tree_make_dir(dir, "refs", err);
}

static void put_kind(struct listing *out, const char *path, enum snapshot_kind kind)
{
    listing_put(out, path, (char[]){(char)kind, '\0'});
}

/* Git does not look at a file that is marked as unchanged or skipped, so it may be anything. */
static bool list_tracked(const struct git *git, struct listing *out, struct err *err)
{
    AUTO(buf) output = {0}, value = {0};

    if (!git_run(git, (struct git_io){.output = &output}, err, "ls-files", "--stage", "-v", "-z",
                 NULL))
        return false;
    struct reader rest = buf_reader(&output);
    for (const char *line, *tab; (line = git_next(&rest)) && (tab = strchr(line, '\t'));) {
        buf_truncate(&value, 0);
        buf_add_char(&value, *line == 'H' ? WAS_IN_GIT : WAS_TRACKED);
        if (*line == 'H')
            buf_add(&value, line + 1, (size_t)(tab - line) - strlen("H 0"));
        listing_put(out, tab + 1, value.data);
    }
    return true;
}

/* A filter may drop part of a file, and could not be run afterwards anyway. */
static bool list_filtered(const struct git *git, struct listing *out, struct err *err)
{
    AUTO(buf) output = {0};

    if (!git_run(git, (struct git_io){.output = &output}, err, "ls-files", "-z", "--", ".",
                 ":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)", NULL))
        return false;
    struct reader rest = buf_reader(&output);
    for (const char *path; (path = git_next(&rest));)
        put_kind(out, path, WAS_TRACKED);
    return true;
}

static bool list_status(const struct git *git, struct listing *out, struct err *err)
{
    AUTO(buf) output = {0};

    if (!git_run(git, (struct git_io){.output = &output, .slow = true}, err, "status",
                 "--porcelain", "-z", "--untracked-files=all", "--ignored=matching",
                 "--ignore-submodules=all", "--no-renames", NULL))
        return false;
    struct reader rest = buf_reader(&output);
    for (const char *line; (line = git_next(&rest)) && strlen(line) > strlen("XY ");) {
        struct reader name = reader_of_text(line + strlen("XY "));
        const bool is_dir = reader_chop(&name, "/");
        AUTO_FREE char *path = xstrndup((const char *)name.at, name.left);

        if (*line == '!')
            put_kind(out, path, is_dir ? WAS_IGNORED_DIR : WAS_IGNORED);
        else if (*line != '?' && line[1] != ' ')
            put_kind(out, path, WAS_TRACKED);
    }
    return true;
}

bool baseline_open(const struct work *work, const struct mirror *mirror, struct listing *out,
                   struct err *err)
{
    AUTO(git_settings) settings = {0};
    AUTO(texts) options = {0};
    const struct git git = {&work->mirrors.tools, mirror->dir, .work_tree = mirror->checkout,
                            .cwd = mirror->checkout, .options = &options};

    if (!git_settings_read(&git, &settings, err))
        return false;
    git_without_filters(&settings, false, &options);
    if (!list_tracked(&git, out, err) || !list_status(&git, out, err) ||
        (git_settings_get(&settings, "filter.!(lfs).*") && !list_filtered(&git, out, err)))
        return false;
    listing_sort(out);
    return make_own_dir(work, mirror, &settings, err);
}

const struct mirror *baseline_of(const struct work *work, const char *path)
{
    const struct mirror *found = NULL;

    for (size_t i = 0; i < work->mirrors.all.count; i++) {
        const struct mirror *one = work->mirrors.all.at[i];
        const char *rest = one->has_baseline ? path_within(path, one->checkout) : NULL;

        if (rest && *rest && (!found || path_within(one->checkout, found->checkout)))
            found = one;
    }
    return found;
}

/* The file was the pointer itself if it still is, as when git-lfs had not fetched it. */
static void resolve_pointer(const struct mirror *mirror, const char *dir, const char *path)
{
    AUTO(buf) text = {0};
    struct reader id;
    struct stat info;

    if (!tree_read(dir, path, LFS_POINTER_MAX, &text) || !tree_stat(dir, path, &info))
        return;
    struct reader rest = buf_reader(&text);
    if (!reader_skip(&rest, LFS_POINTER) || !reader_take(&rest, LFS_ID_LEN, &id) ||
        !git_is_id(id) || tree_same(dir, mirror->checkout, path))
        return;
    const char *name = (const char *)id.at;
    AUTO_FREE char *object = text_format("lfs/objects/%.2s/%.2s/%.64s", name, name + 2, name);
    AUTO_FREE char *file = path_join(dir, NULL, path);
    AUTO_CLOSE int contents = tree_open(mirror->common, object);
    if (contents >= 0 && tree_receive(contents, dir, path, IGNORE_ERR))
        (void)chmod(file, info.st_mode & ACCESSPERMS);
}

void baseline_fetch(const struct work *work, const struct mirror *mirror,
                    const struct listing *entries, const char *dir)
{
    AUTO_FREE char *own = own_dir(work, mirror);
    const struct git git = {&work->mirrors.tools, own, .work_tree = dir, .cwd = dir, .plain = true};
    AUTO(buf) input = {0};

    for (size_t i = 0; i < entries->items.count; i++)
        buf_printf(&input, "%s\t%s%c", entries->items.at[i].value, entries->items.at[i].name, 0);
    if (!tree_remove(own, "index", IGNORE_ERR) ||
        !git_run(&git, (struct git_io){buf_reader(&input)}, IGNORE_ERR, "update-index", "-z",
                 "--index-info", NULL))
        return;
    (void)git_run(&git, (struct git_io){.slow = true}, IGNORE_ERR, "checkout-index", "--all", NULL);
    for (size_t i = 0; i < entries->items.count; i++)
        resolve_pointer(mirror, dir, entries->items.at[i].name);
}

void baseline_find_ignored(const struct work *work, const struct mirror *mirror, const char *dir,
                           const struct buf *paths, struct listing *out)
{
    AUTO_FREE char *own = own_dir(work, mirror);
    const struct git git = {&work->mirrors.tools, own, .work_tree = dir, .cwd = dir, .plain = true};
    AUTO(buf) input = {0}, output = {0};
    struct reader rest = buf_reader(paths);

    /* The prefix keeps a name that starts with a colon from being read as magic. */
    for (const char *path; (path = git_next(&rest));)
        buf_printf(&input, "./%s%c", path, 0);
    (void)git_run(&git, (struct git_io){buf_reader(&input), &output, .allowed = 1}, IGNORE_ERR,
                  "check-ignore", "--no-index", "-z", "--stdin", NULL);
    rest = buf_reader(&output);
    for (const char *path; (path = git_next(&rest)) && text_starts(path, "./");)
        listing_put(out, path + 2, "");
}
