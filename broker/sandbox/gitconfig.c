#include "broker/sandbox/gitconfig.h"

#include "base/file.h"
#include "base/text.h"
#include "broker/sandbox/path.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

enum { GIT_FILE_MAX = 4 << 20, INCLUDE_DEPTH_MAX = 10, INCLUDES_MAX = 64 };

/* A list of what is kept, since a credential can stand in almost any other setting. */
static const struct {
    const char *section, *names; /* an extended shell pattern */
} KEPT[] = {
    {"core",
     "@(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf"
     "|eol|safecrlf|worktree|sparsecheckout*|precomposeunicode|hookspath|sharedrepository)"},
    {"extensions", "*"},
    {"index", "@(sparse|version)"},
    {"user", "@(name|email)"},
    {"author", "@(name|email)"},
    {"committer", "@(name|email)"},
    {"init", "defaultbranch"},
    {"pull", "@(rebase|ff)"},
    {"fetch", "prune"},
    {"remote", "@(url|pushurl|fetch|promisor|partialclonefilter|tagopt|pushdefault|gh-resolved)"},
    {"branch", "@(remote|pushremote|merge|rebase)"},
    {"submodule", "@(url|active|branch)"},
    {"lfs", "@(url|pushurl|repositoryformatversion)"},
};

static bool is_kept(const struct git_setting *setting)
{
    if (text_equal(setting->section, "filter"))
        return text_equal(setting->subsection, "lfs") && setting->value &&
               (text_starts(setting->value, "git-lfs ") || text_equal(setting->name, "required"));
    for (size_t i = 0; i < COUNT(KEPT); i++)
        if (text_equal(KEPT[i].section, setting->section))
            return fnmatch(KEPT[i].names, setting->name, FNM_EXTMATCH) == 0;
    return false;
}

static void add_escaped(struct buf *out, struct reader text)
{
    for (uint8_t c; reader_byte(&text, &c);) {
        if (c == '"' || c == '\\' || c == '\n')
            buf_add_char(out, '\\');
        buf_add_char(out, (char)(c == '\n' ? 'n' : c));
    }
}

static struct reader before(struct reader text, const char *delimiter)
{
    struct reader head;

    return reader_until(&text, delimiter, &head) ? head : text;
}

/* An SSH address becomes git@HOST:PATH, the form that the shim turns into HTTPS. */
static void add_without_credentials(struct buf *out, struct reader text)
{
    struct reader scheme, authority, user;

    if (!reader_until(&text, "://", &scheme)) {
        add_escaped(out, text);
        return;
    }
    bool has_path = reader_until(&text, "/", &authority);
    if (!has_path)
        authority = text;
    while (reader_until(&authority, "@", &user))
        continue;
    authority = before(before(authority, "?"), "#");
    if (reader_is(scheme, "ssh") && reader_peek(&authority) != '[') {
        buf_add_text(out, "git@");
        add_escaped(out, before(authority, ":"));
        buf_add_char(out, ':');
    } else {
        add_escaped(out, scheme);
        buf_add_text(out, "://");
        add_escaped(out, authority);
        buf_add_text(out, has_path ? "/" : "");
    }
    if (has_path)
        add_escaped(out, before(before(text, "?"), "#"));
}

/* Also takes the user out of USER@HOST:PATH, which only a setting's name tells from a
 * refspec or an address. */
static void add_value(struct buf *out, const struct git_setting *setting)
{
    struct reader value = reader_of_text(setting->value), rest = value, user;
    const bool is_url = TEXT_IN(setting->name, "url", "pushurl");
    const size_t before_path = strcspn(setting->value, "/:");

    if (is_url && setting->value[before_path] == ':' && reader_until(&rest, "@", &user) &&
        user.left < before_path) {
        buf_add_text(out, "git@");
        value = rest;
    }
    add_without_credentials(out, value);
}

void gitconfig_copy(const struct git_setting *setting, struct buf *out)
{
    if (!is_kept(setting))
        return;
    buf_printf(out, "[%s", setting->section);
    if (setting->subsection) {
        buf_add_text(out, " \"");
        add_without_credentials(out, reader_of_text(setting->subsection));
        buf_add_char(out, '"');
    }
    buf_printf(out, "]\n\t%s", setting->name);
    if (setting->value) {
        buf_add_text(out, " = \"");
        add_value(out, setting);
        buf_add_char(out, '"');
    }
    buf_add_char(out, '\n');
}

struct config_file {
    struct git_config *config;
    const char *dir; /* of the file being read */
    unsigned depth, *includes;
    bool applies; /* false below an includeIf that does not hold now, but may later */
};

static bool read_file(struct config_file file, const char *path, struct err *err);

bool git_file_read(const char *path, struct buf *out, struct err *err)
{
    struct stat info;

    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode))
        return true;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd < 0 || fd_read_all(fd, GIT_FILE_MAX, out, err) || err_prefix(err, "%s", path);
}

bool git_file_parse(const char *path, git_visit *visit, void *context, struct err *err)
{
    AUTO(buf) text = {0};

    return git_file_read(path, &text, err) &&
           (gitconfig_parse(buf_reader(&text), visit, context, err) || err_prefix(err, "%s", path));
}

/* Only `gitdir` conditions are understood; they are how people keep two identities apart. */
static bool condition_holds(const struct config_file *file, const char *condition)
{
    const char *gitdir = file->config->gitdir;
    const bool any_case = text_starts(condition, "gitdir/i:");

    if (!gitdir || (!any_case && !text_starts(condition, "gitdir:")))
        return false;
    const char *given = strchr(condition, ':') + 1;
    AUTO_FREE char *start = text_starts(given, "./") ? path_join(file->dir, NULL, given + 2)
                                                     : path_join("*", file->config->home, given);
    AUTO_FREE char *pattern =
        text_format("%s%s", start, start[strlen(start) - 1] == '/' ? "*" : "");
    return fnmatch(pattern, gitdir, any_case ? FNM_CASEFOLD : 0) == 0;
}

static bool include(const struct config_file *file, const struct git_setting *setting,
                    struct err *err)
{
    AUTO_FREE char *path = path_join(file->dir, file->config->home, setting->value);
    struct config_file inner = *file;

    if (++inner.depth > INCLUDE_DEPTH_MAX || ++*inner.includes > INCLUDES_MAX)
        return err_set(err, ERR_TOO_LARGE, "look for a file that includes itself",
                       "more than %d includes, or more than %d deep", INCLUDES_MAX,
                       INCLUDE_DEPTH_MAX);
    inner.applies &= !setting->subsection || condition_holds(file, setting->subsection);
    buf_add(&file->config->included, path, strlen(path) + 1);
    return read_file(inner, path, err);
}

static void remember(const struct git_setting *setting, const char *name, struct buf *out)
{
    if (!text_equal(setting->section, "core") || !text_equal(setting->name, name) ||
        !setting->value)
        return;
    buf_truncate(out, 0);
    buf_add_text(out, setting->value);
}

static bool visit(void *context, const struct git_setting *setting, struct err *err)
{
    const struct config_file *file = context;

    if (text_equal(setting->section, setting->subsection ? "includeif" : "include"))
        return !text_equal(setting->name, "path") || !setting->value || include(file, setting, err);
    if (!file->applies)
        return true;
    remember(setting, "hookspath", &file->config->hooks_path);
    remember(setting, "worktree", &file->config->worktree);
    gitconfig_copy(setting, &file->config->copy);
    return true;
}

static bool read_file(struct config_file file, const char *path, struct err *err)
{
    AUTO_FREE char *dir = xstrdup(path);

    path_up(dir);
    file.dir = dir;
    return git_file_parse(path, visit, &file, err);
}

bool git_config_read(struct git_config *config, const char *path, struct err *err)
{
    unsigned includes = 0;

    return read_file((struct config_file){.config = config, .includes = &includes, .applies = true},
                     path, err);
}

void git_config_drop(struct git_config *config)
{
    buf_drop(&config->copy);
    buf_drop(&config->included);
    buf_drop(&config->hooks_path);
    buf_drop(&config->worktree);
}
