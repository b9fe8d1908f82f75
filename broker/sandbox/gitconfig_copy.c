#include "broker/sandbox/gitconfig_copy.h"

#include "base/text.h"
#include "broker/sandbox/gitconfig_parse.h"

#include <fnmatch.h>
#include <string.h>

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
    const bool is_url = text_equal(setting->name, "url") || text_equal(setting->name, "pushurl");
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
