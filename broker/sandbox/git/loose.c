#include "broker/sandbox/git/loose.h"

#include "base/text.h"
#include "broker/sandbox/git/git_settings.h"
#include "broker/sandbox/git/git_state.h"
#include "broker/sandbox/git/settings_out.h"
#include "broker/sandbox/path.h"

#include <dirent.h>
#include <fcntl.h>

enum { BARE_SETTINGS_MAX = 1 << 20 };

static const char *const INERT[] = {
    "@(?(+([A-Z_])_)HEAD|+([A-Z])_?(EDIT)MSG|MERGE_MODE|AUTO_MERGE)",
    "@(description|packed-refs|shallow|sharedindex.+([0-9a-f])|hooks/*.sample|reftable/*.ref)",
    "@(refs|logs|lfs|rr-cache)/*",
    "info/@(exclude|refs|sparse-checkout)",
    "objects/@([0-9a-f][0-9a-f]/*|pack/pack-*|info/@(packs|commit-graph*))",
};

/* What follows the first `.git` of a path: "" or "/...". NULL if it has none. */
static const char *after_dot_git(const char *path)
{
    for (const char *at = path; (at = strcasestr(at, ".git")); at++)
        if ((at == path || at[-1] == '/') && (at[4] == '/' || !at[4]))
            return at + 4;
    return NULL;
}

/* Skips the directory of a submodule or worktree, which is the first with a HEAD. */
static const char *after_nested(const char *root, const char *path, const char *rest)
{
    for (const char *slash = strchr(rest, '/'); (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *head = text_format("%.*s/HEAD", (int)(slash - path), path);

        struct stat info;

        if (tree_stat(root, head, &info) && !S_ISDIR(info.st_mode))
            return S_ISREG(info.st_mode) ? slash + 1 : "";
    }
    return "";
}

/* The path within its git directory. `rest` is what follows `.git/`. */
static const char *own_name(const char *root, const char *path, const char *rest)
{
    while (text_starts(rest, "modules/") || text_starts(rest, "worktrees/"))
        rest = after_nested(root, path, rest);
    return rest;
}

/* Among refs and logs any name may stand, so also all those of a further git directory. */
static bool is_in_further_repository(const char *root, const char *path, const char *rest)
{
    for (const char *slash = rest; (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *dir = text_format("%s/%.*s", root, (int)(slash - path), path);

        if (loose_is_bare(dir))
            return true;
    }
    return false;
}

bool loose_is_git_dir(const char *root, const char *head)
{
    const char *rest = after_dot_git(head);

    return rest && *rest && text_equal(own_name(root, head, rest + 1), "HEAD") &&
           tree_has(root, head);
}

enum git_file loose_classify(const char *root, const char *path, unsigned char type)
{
    const char *rest = after_dot_git(path);

    if (!rest || !*rest)
        return rest ? GIT_POINTER : GIT_NOT;
    rest = own_name(root, path, rest + 1);
    if (type != DT_REG || after_dot_git(rest))
        return GIT_ACTIVE;
    if (TEXT_IN(rest, "config", "config.worktree"))
        return GIT_CONFIG;
    if (text_equal(rest, "objects/info/alternates"))
        return GIT_ALTERNATES;
    if (TEXT_IN(rest, "index", "reftable/tables.list"))
        return *rest == 'i' ? GIT_INDEX : GIT_TABLES;
    for (size_t i = 0; i < COUNT(INERT); i++)
        if (git_key_is(rest, INERT[i]))
            return is_in_further_repository(root, path, rest) ? GIT_ACTIVE : GIT_INERT;
    return GIT_ACTIVE;
}

bool loose_stays_in(const char *path, const char *area)
{
    AUTO_FREE char *tidy = xstrdup(path), *real = realpath(path, NULL);

    path_tidy(tidy);
    return text_equal(real, tidy) && path_within(real, area);
}

static bool has_setting(const struct git_settings *settings, const struct git_setting *wanted)
{
    for (size_t i = 0; i < settings->list.count; i++)
        if (text_equal(settings->list.at[i].key, wanted->key) &&
            values_match(settings->list.at[i].value, wanted->value))
            return true;
    return false;
}

bool loose_filter_settings(const struct git_tools *tools, const struct buf *before,
                           const struct buf *after, const char *dir, const char *area,
                           struct buf *out)
{
    AUTO(git_settings) old = {0}, new = {0};
    AUTO(listing) state = {0};
    bool whole = true;

    if ((before && !git_settings_parse(tools, buf_reader(before), &old, IGNORE_ERR)) ||
        !git_settings_parse(tools, buf_reader(after), &new, IGNORE_ERR)) {
        buf_add_text(out, before ? buf_text(before) : "");
        return false;
    }
    for (size_t i = 0; i < old.list.count; i++) {
        AUTO_FREE char *name = text_format("%c%s", STATE_SETTING, old.list.at[i].key);
        listing_put(&state, name, old.list.at[i].value ?: "true");
    }
    listing_sort(&state);
    for (size_t i = 0; i < new.list.count; i++) {
        const struct git_setting *setting = &new.list.at[i];
        AUTO_FREE char *name = text_format("%c%s", STATE_SETTING, setting->key);
        AUTO_FREE char *as_path = path_join(dir, NULL, setting->value ?: "");

        if (has_setting(&old, setting) ||
            setting_is_harmless(before ? &state : NULL, setting->key, listing_get(&state, name),
                                setting->value ?: "true") ||
            (text_equal(setting->key, "core.worktree") && loose_stays_in(as_path, area)))
            git_setting_write(setting->key, setting->value, out);
        else
            whole = false;
    }
    return whole;
}

bool loose_index_is_sound(const struct git_tools *tools, const char *dir)
{
    const struct git git = {tools, dir, .work_tree = "/nonexistent", .plain = true};
    AUTO(buf) output = {0};

    if (!git_run(&git, (struct git_io){.output = &output}, IGNORE_ERR, "ls-files", "-z", NULL))
        return false;
    struct reader rest = buf_reader(&output);
    for (const char *path; (path = git_next(&rest));)
        if (!git_is_path(path))
            return false;
    return true;
}

bool loose_tables_are_sound(const struct buf *list)
{
    return !memchr(buf_text(list), '/', list->len);
}

struct bare_search {
    const struct git_tools *tools;
    const char *dir;
    int64_t since;
    bool harmful, changed;
};

static bool holds_harm(const struct bare_search *search, const struct tree_entry *entry)
{
    AUTO(buf) text = {0}, filtered = {0};

    if (TEXT_IN(entry->path, "config", "config.worktree") && entry->type == DT_REG)
        return !tree_read(search->dir, entry->path, BARE_SETTINGS_MAX, &text) ||
               !loose_filter_settings(search->tools, NULL, &text, search->dir, search->dir,
                                      &filtered);
    return (entry->type != DT_REG && entry->type != DT_DIR) ||
           git_key_is(entry->path, "@(commondir|index|@(hooks|worktrees|modules|remotes|branches"
                                   "|rebase-*)/!(*.sample)|objects/info/*alternates)");
}

static bool search_bare(void *context, const struct tree_entry *entry)
{
    struct bare_search *search = context;
    const bool harmful = holds_harm(search, entry);
    struct stat info;

    if (harmful && fstatat(entry->dir, entry->name, &info, AT_SYMLINK_NOFOLLOW) == 0)
        search->changed |= tree_changed_at(&info) >= search->since;
    search->harmful |= harmful;
    return true;
}

bool loose_is_bare(const char *dir)
{
    return tree_has(dir, "HEAD") &&
           (tree_has(dir, "commondir") || (tree_has(dir, "objects") && tree_has(dir, "refs")));
}

bool loose_bare_is_harmful(const struct git_tools *tools, const char *dir, bool was_one,
                           int64_t since)
{
    struct bare_search search = {tools, dir, since, .changed = !was_one};

    return !tree_walk(dir, "", search_bare, &search) || (search.harmful && search.changed);
}
