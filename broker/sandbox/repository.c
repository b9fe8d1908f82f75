/* See gitrepository-layout(5). Whatever is read here may be an earlier agent's work. */
#include "broker/sandbox/repository.h"

#include "base/text.h"
#include "broker/sandbox/gitconfig.h"
#include "broker/sandbox/path.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHIELDED_REPOSITORIES_MAX = 200, NESTING_MAX = 16 };

/* Git writes a branch's upstream to the configuration, and would fail to create the branch. */
#define READ_ONLY_SETTINGS "[branch]\n\tautoSetupMerge = false\n"
/* The user's own settings follow, and win. */
#define DEFAULT_SETTINGS "[user]\n\tname = chit agent\n\temail = agent@chit.invalid\n"
/* Alone, ssh would blame the name server. It is still tried, for the agent's own servers. */
#define SSH_SETTINGS                                                                               \
    "[core]\n\tsshCommand = \"f() { ssh \\\"$@\\\" || { echo 'chit: SSH cannot leave the "         \
    "sandbox. "                                                                                    \
    "A remote works if a grant names its host, and not an alias; see chit-shim grants' >&2; "      \
    "exit 255; }; }; f\"\n"

struct survey {
    struct shield *shield;
    const char *home, *user_hooks_path;
    json_t *seen; /* the git directories that are done */
    unsigned depth;
};

/* Where a checkout keeps its own state, and what it shares with other worktrees. */
struct gitdirs {
    char *own, *common;
};

static void gitdirs_drop(struct gitdirs *dirs)
{
    free(MOVE(dirs->own));
    free(MOVE(dirs->common));
}

static bool is_directory(const char *path)
{
    struct stat info;

    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static char *resolve(const char *base, const char *path)
{
    AUTO_FREE char *joined = path_join(base, NULL, path);

    return realpath(joined, NULL);
}

/* Reads a file that names a path, such as `.git` or `commondir`. *out stays NULL without one. */
static bool read_pointer(const char *dir, const char *name, const char *prefix, char **out,
                         struct err *err)
{
    AUTO_FREE char *file = path_join(dir, NULL, name);
    AUTO(buf) text = {0};

    if (!git_file_read(file, &text, err))
        return false;
    struct reader line = reader_trim(reader_of_text(buf_text(&text)));
    if (!reader_skip(&line, prefix) || line.left == 0)
        return true;
    AUTO_FREE char *named = xstrndup((const char *)line.at, line.left);
    *out = path_join(dir, NULL, named);
    return true;
}

/* The paths are as named, links and all. Both stay NULL if `checkout` is no repository. */
static bool find_gitdirs(const char *checkout, struct gitdirs *dirs, struct err *err)
{
    AUTO_FREE char *dot_git = path_join(checkout, NULL, ".git");

    if (is_directory(dot_git))
        dirs->own = MOVE(dot_git);
    else if (!read_pointer(checkout, ".git", "gitdir: ", &dirs->own, err))
        return false;
    if (!dirs->own)
        return true;
    if (!read_pointer(dirs->own, "commondir", "", &dirs->common, err))
        return false;
    if (!dirs->common)
        dirs->common = xstrdup(dirs->own);
    return true;
}

static bool shield_in(const struct survey *survey, const char *dir, const char *name,
                      struct err *err)
{
    AUTO_FREE char *path = path_join(dir, survey->home, name);

    return shield_path(survey->shield, path, NULL, err);
}

typedef bool entry_visit(struct survey *survey, const char *path, struct err *err);

/* Visits the entries of one type, such as DT_DIR. */
static bool each_entry(struct survey *survey, const char *dir, const char *name, unsigned type,
                       entry_visit *visit, struct err *err)
{
    AUTO_FREE char *parent = path_join(dir, survey->home, name);
    DIR *listing = opendir(parent);
    bool going = true;
    struct stat info;

    if (!listing)
        return true;
    for (const struct dirent *entry; going && (entry = readdir(listing));) {
        if ((entry->d_type != type && entry->d_type != DT_UNKNOWN) ||
            TEXT_IN(entry->d_name, ".", ".."))
            continue;
        AUTO_FREE char *path = path_join(parent, NULL, entry->d_name);
        if (lstat(path, &info) == 0 && IFTODT(info.st_mode) == type)
            going = visit(survey, path, err);
    }
    (void)closedir(listing);
    return going;
}

static bool shield_linked_hook(struct survey *survey, const char *path, struct err *err)
{
    return shield_path(survey->shield, path, NULL, err);
}

static bool shield_hooks(struct survey *survey, const char *dir, const char *name, struct err *err)
{
    return shield_in(survey, dir, name, err) &&
           each_entry(survey, dir, name, DT_LNK, shield_linked_hook, err);
}

static bool shield_config(const struct survey *survey, const char *gitdir, const char *name,
                          struct git_config *config, struct err *err)
{
    AUTO_FREE char *path = path_join(gitdir, NULL, name);

    config->home = survey->home;
    config->gitdir = gitdir;
    buf_truncate(&config->copy, 0);
    buf_truncate(&config->included, 0);
    if (!git_config_read(config, path, err))
        return false;
    buf_add_text(&config->copy, READ_ONLY_SETTINGS);
    if (!shield_path(survey->shield, path, config->copy.data, err))
        return false;
    /* The copy has what matters of the included files. A tracked one must stay as it is. */
    for (size_t at = 0; at < config->included.len; at += strlen(config->included.data + at) + 1) {
        const char *included = config->included.data + at;
        AUTO_FREE char *real = realpath(included, NULL);
        bool untracked = real && path_within(real, gitdir);

        if (!shield_path(survey->shield, included, untracked ? "" : NULL, err))
            return false;
    }
    return true;
}

/* A `commondir` would send git to another directory for its configuration and hooks. */
static bool shield_own_files(const struct survey *survey, const char *gitdir,
                             struct git_config *config, struct err *err)
{
    return shield_in(survey, gitdir, "commondir", err) &&
           shield_config(survey, gitdir, "config.worktree", config, err);
}

static bool shield_other_worktree(struct survey *survey, const char *gitdir, struct err *err)
{
    AUTO(git_config) config = {0};
    AUTO_FREE char *dot_git = NULL;

    return shield_own_files(survey, gitdir, &config, err) &&
           shield_in(survey, gitdir, "gitdir", err) &&
           read_pointer(gitdir, "gitdir", "", &dot_git, err) &&
           (!dot_git || access(dot_git, F_OK) < 0 ||
            shield_path(survey->shield, dot_git, NULL, err));
}

/* Sets *first unless this directory was seen before. */
static bool count_in(const struct survey *survey, const char *real, bool *first, struct err *err)
{
    *first = !json_object_get(survey->seen, real);
    json_object_set_new_nocheck(survey->seen, real, json_true());
    return (json_object_size(survey->seen) <= SHIELDED_REPOSITORIES_MAX &&
            survey->depth <= NESTING_MAX) ||
           err_set(err, ERR_TOO_LARGE, "work inside one submodule, or pass --writable-git",
                   "more than %d repositories to protect, or more than %d deep",
                   SHIELDED_REPOSITORIES_MAX, NESTING_MAX);
}

static bool shield_checkout(struct survey *survey, const char *checkout, struct err *err);

/* `checkout` is NULL for a submodule that is not checked out. */
static bool shield_repository(struct survey *survey, const struct gitdirs *dirs,
                              const char *checkout, struct err *err)
{
    AUTO(git_config) config = {0};
    AUTO_FREE char *hooks = path_join(dirs->common, NULL, "hooks");

    /* A missing hooks directory could not be mounted read-only. */
    if (!survey->shield->overlay && layout_lets_write(survey->shield->layout, hooks))
        (void)mkdir(hooks, 0777);
    buf_add_text(&config.hooks_path, survey->user_hooks_path);
    return shield_config(survey, dirs->common, "config", &config, err) &&
           shield_own_files(survey, dirs->own, &config, err) &&
           (text_equal(dirs->own, dirs->common) ||
            shield_own_files(survey, dirs->common, &config, err)) &&
           shield_hooks(survey, dirs->common, "hooks", err) &&
           (!checkout || !config.hooks_path.len ||
            shield_hooks(survey, checkout, config.hooks_path.data, err)) &&
           each_entry(survey, dirs->common, "worktrees", DT_DIR, shield_other_worktree, err);
}

/* A submodule's name may have slashes, so `dir` is a git directory or one above some. */
static bool shield_module(struct survey *survey, const char *dir, struct err *err)
{
    AUTO(gitdirs) dirs = {xstrdup(dir), xstrdup(dir)};
    AUTO_FREE char *head = path_join(dir, NULL, "HEAD");
    struct survey inner = *survey;
    bool first;

    inner.depth++;
    if (!count_in(&inner, dir, &first, err))
        return false;
    if (access(head, F_OK) < 0)
        return each_entry(&inner, dir, ".", DT_DIR, shield_module, err);
    return !first || (shield_repository(&inner, &dirs, NULL, err) &&
                      each_entry(&inner, dir, "modules", DT_DIR, shield_module, err));
}

struct superproject {
    struct survey survey;
    const char *checkout;
};

static bool visit_submodule(void *context, const struct git_setting *setting, struct err *err)
{
    struct superproject *super = context;

    if (!text_equal(setting->section, "submodule") || !text_equal(setting->name, "path") ||
        !setting->value)
        return true;
    AUTO_FREE char *checkout = resolve(super->checkout, setting->value);
    return !checkout || !path_within(checkout, super->checkout) ||
           shield_checkout(&super->survey, checkout, err);
}

static bool shield_submodules(const struct survey *survey, const char *checkout, struct err *err)
{
    AUTO_FREE char *path = path_join(checkout, NULL, ".gitmodules");
    struct superproject super = {*survey, checkout};

    super.survey.depth++;
    return git_file_parse(path, visit_submodule, &super, err);
}

static bool shield_checkout(struct survey *survey, const char *checkout, struct err *err)
{
    AUTO_FREE char *dot_git = path_join(checkout, NULL, ".git");
    AUTO(gitdirs) dirs = {0};
    bool first;

    if (!find_gitdirs(checkout, &dirs, err))
        return false;
    AUTO_FREE char *own = dirs.own ? realpath(dirs.own, NULL) : NULL;
    AUTO_FREE char *common = dirs.own ? realpath(dirs.common, NULL) : NULL;
    if (!own || !common)
        return true;
    if (!is_directory(dot_git) && !shield_path(survey->shield, dot_git, NULL, err))
        return false;
    /* Where `.git` is damaged, git takes a directory that has a HEAD for the repository itself. */
    if (!shield_in(survey, checkout, "HEAD", err) || !count_in(survey, own, &first, err))
        return false;
    return !first || (shield_repository(survey, &dirs, checkout, err) &&
                      shield_submodules(survey, checkout, err) &&
                      each_entry(survey, common, "modules", DT_DIR, shield_module, err) &&
                      each_entry(survey, own, "modules", DT_DIR, shield_module, err));
}

/* Whether the git directory names this checkout as its own. A `.git` file alone proves nothing:
 * an agent could write one to have any repository mounted. */
static bool claims_checkout(const char *own, const char *common, const char *checkout, bool *claims,
                            struct err *err)
{
    AUTO_FREE char *config_path = path_join(own, NULL, "config");
    AUTO_FREE char *named = NULL;
    AUTO(git_config) config = {0};

    if (!read_pointer(own, "gitdir", "", &named, err) ||
        !git_config_read(&config, config_path, err))
        return false;
    if (named)
        path_up(named);
    AUTO_FREE char *real = named                 ? realpath(named, NULL)
                           : config.worktree.len ? resolve(own, config.worktree.data)
                                                 : NULL;
    *claims = text_equal(real, checkout) && path_within(own, common);
    return true;
}

static bool mount_outside_gitdir(struct layout *layout, const struct gitdirs *dirs, struct err *err)
{
    AUTO_FREE char *own = dirs->own ? realpath(dirs->own, NULL) : NULL;
    AUTO_FREE char *common = dirs->own ? realpath(dirs->common, NULL) : NULL;
    bool claims = false;

    if (!own || !common || layout_lets_write(layout, own))
        return true;
    if (!claims_checkout(own, common, layout->workdir, &claims, err))
        return false;
    if (!claims && !layout_shows(layout, common))
        return err_set(err, ERR_FORBIDDEN, "if you trust it, add it with --mount DIRECTORY:rw",
                       "%s/.git points to %s, which does not name this directory as its worktree",
                       layout->workdir, own);
    return !claims || layout_choose(layout, MOUNT_WRITE, common, common, err);
}

static bool read_user_config(struct git_config *config, struct err *err)
{
    const char *xdg = getenv("XDG_CONFIG_HOME"), *global = getenv("GIT_CONFIG_GLOBAL");
    AUTO_FREE char *xdg_file = text_format("%s/git/config", xdg && *xdg ? xdg : "~/.config");
    const char *files[] = {"/etc/gitconfig", global ? global : xdg_file,
                           global ? "/dev/null" : "~/.gitconfig"};

    buf_add_text(&config->copy, DEFAULT_SETTINGS SSH_SETTINGS);
    for (size_t i = 0; i < COUNT(files); i++) {
        AUTO_FREE char *path = path_join(".", config->home, files[i]);

        if (!git_config_read(config, path, err))
            return false;
    }
    return true;
}

/* Git's own complaint, "not a git repository", would puzzle a user who stands in one. */
static void mention_checkout_above(const struct layout *layout)
{
    AUTO_FREE char *dir = xstrdup(layout->workdir);
    struct err notice;

    while (path_up(dir) && privacy_check(layout->privacy, dir, &notice)) {
        AUTO_FREE char *dot_git = path_join(dir, NULL, ".git");

        if (access(dot_git, F_OK) < 0)
            continue;
        if (layout_shows(layout, dot_git))
            return;
        err_set(&notice, ERR_NOT_FOUND, "", "git will not see the checkout above, at %s", dir);
        err_hint(&notice, "start there, or add --mount %s:rw", dir);
        (void)err_report(&notice);
        return;
    }
}

bool repositories_add(struct shield *shield, bool writable, struct err *err)
{
    struct layout *layout = shield->layout;
    json_auto_t *seen = json_object();
    AUTO(gitdirs) dirs = {0};

    if (!find_gitdirs(layout->workdir, &dirs, err) || !mount_outside_gitdir(layout, &dirs, err))
        return false;
    if (!dirs.own)
        mention_checkout_above(layout);
    AUTO(git_config) user = {.home = layout->host_home, .gitdir = dirs.own};
    if (!read_user_config(&user, err))
        return false;
    layout_add(layout, MOUNT_FILE, user.copy.data, SANDBOX_GITCONFIG);
    struct survey survey = {shield, layout->host_home, buf_text(&user.hooks_path), seen};
    for (const struct mount *mount = layout->mounts; mount; mount = mount->next)
        if (!writable && mount->chosen && !shield_checkout(&survey, mount->source, err))
            return false;
    return true;
}
