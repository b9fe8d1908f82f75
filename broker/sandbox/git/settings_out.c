#include "broker/sandbox/git/settings_out.h"

#include "base/text.h"
#include "broker/sandbox/git/git_settings.h"
#include "broker/sandbox/git/git_state.h"

#include <regex.h>

#define A_WORD "[-+._:@=a-zA-Z0-9]+"
#define A_REF "refs/[^[:space:][:cntrl:]]+"
#define A_HOST "[a-zA-Z0-9][-._a-zA-Z0-9]*"
#define ON_THE_NETWORK                                                                             \
    "((https?|ssh|git)://[[a-zA-Z0-9]|" A_HOST "@" A_HOST ":)[^[:space:][:cntrl:]]*"

enum allowed_when { ALWAYS, IF_NEW, IN_OWN_REPOSITORY };

/* A key is an extended shell pattern, and a value a regular expression. */
static const struct {
    const char *key, *value;
    enum allowed_when when;
} HARMLESS[] = {
    {"branch.*.merge", A_REF, ALWAYS},
    {"branch.*.rebase", A_WORD, ALWAYS},
    {"branch.*.@(description|gh-merge-base|vscode-merge-base)", ".*", ALWAYS},
    {"remote.*.gh-resolved", "base", ALWAYS},
    {"submodule.*.active", "true|false", ALWAYS},
    {"submodule.*.url", ON_THE_NETWORK, IF_NEW},
    {"lfs.repositoryformatversion", "0", IF_NEW},
    {"core.@(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks)", A_WORD,
     IN_OWN_REPOSITORY},
    {"core.@(precomposeunicode|autocrlf|eol|sparsecheckout*)", A_WORD, IN_OWN_REPOSITORY},
    {"extensions.@(objectformat|partialclone|worktreeconfig)", A_WORD, IN_OWN_REPOSITORY},
    {"extensions.refstorage", "files|reftable", IN_OWN_REPOSITORY},
    {"remote.*.url", ON_THE_NETWORK, IN_OWN_REPOSITORY},
    {"remote.*.fetch", "[+]?" A_REF "(\n[+]?" A_REF ")*", IN_OWN_REPOSITORY},
    {"remote.*.@(promisor|partialclonefilter|tagopt|mirror)", A_WORD, IN_OWN_REPOSITORY},
    {"branch.*.@(remote|pushremote)", "[.]|[a-zA-Z0-9][-_a-zA-Z0-9]*", IN_OWN_REPOSITORY},
    {"submodule.active", "[.]", IN_OWN_REPOSITORY},
    {"user.@(name|email)", ".*", IN_OWN_REPOSITORY},
};

/* Matching takes time by the length. */
enum { HARMLESS_LEN_MAX = 1024 };

static bool matches(const char *value, const char *expression)
{
    AUTO_FREE char *whole = text_format("^(%s)$", expression);
    regex_t compiled;

    if (regcomp(&compiled, whole, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    const bool found = regexec(&compiled, value, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

static bool names_remote(const struct listing *state, const char *name)
{
    AUTO_FREE char *key = text_format("%cremote.%s.url", STATE_SETTING, name);

    return text_equal(name, ".") || listing_get(state, key);
}

bool setting_is_harmless(const struct listing *state, const char *key, const char *before,
                         const char *after)
{
    if (strlen(key) + strlen(after ?: "") > HARMLESS_LEN_MAX)
        return false;
    /* A pushRemote that leads nowhere is how people keep a branch from being pushed. */
    if (state && git_key_is(key, "branch.*.@(remote|pushremote)"))
        return (!before || git_key_is(key, "*.remote")) && (!after || names_remote(state, after));
    for (size_t i = 0; i < COUNT(HARMLESS); i++) {
        const enum allowed_when when = HARMLESS[i].when;

        if (git_key_is(key, HARMLESS[i].key) && (!after || matches(after, HARMLESS[i].value)) &&
            (!state || when == ALWAYS || (when == IF_NEW && !before)))
            return true;
    }
    return false;
}

bool setting_is_trivial(const char *key)
{
    return git_key_is(key, "@(lfs.*.@(access|locksverify)|core.worktree)");
}
