#include "broker/sandbox/git/git_state.h"
#include "broker/sandbox/git/settings_in.h"
#include "broker/sandbox/git/settings_out.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEN(text) text text text text text text text text text text

static void a_copy_keeps_no_credential(void **state)
{
    static const char *const rows[][3] = {
        {"remote.o.url", "https://u:p@ss@h:8/a@b?t=1",
         "[remote \"o\"]\n\turl = \"https://h:8/a@b\"\n"},
        {"remote.o.url", "https://token@h", "[remote \"o\"]\n\turl = \"https://h\"\n"},
        {"remote.o.url", "ssh://u:p@h:2222/a.git", "[remote \"o\"]\n\turl = \"git@h:a.git\"\n"},
        {"remote.o.url", "me@h:a.git", "[remote \"o\"]\n\turl = \"git@h:a.git\"\n"},
        {"remote.https://t@h/a.promisor", NULL, "[remote \"https://h/a\"]\n\tpromisor\n"},
        {"url.git@h:.insteadof", "h:", "[url \"https://h/\"]\n\tinsteadof = \"h:\"\n"},
        {"user.name", "a\"\n[b]\\", "[user]\n\tname = \"a\\\"\\n[b]\\\\\"\n"},
        {"hooks.gitleaks", "True", "[hooks]\n\tgitleaks = \"True\"\n"},
        {"remote.o.proxy", "http://u:p@x", ""},
        {"http.extraheader", "x", ""},
        {"http.sslverify", "false", ""},
        {"credential.helper", "x", ""},
        {"core.sshcommand", "x", ""},
        {"alias.a", "!x", ""},
        {"alias.a", "-c http.extraheader=x push", ""},
        {"alias.a", "push https://u:p@h/a", "[alias]\n\ta = \"push https://h/a\"\n"},
        {"secrets.patterns", "db://[a-z]+:.*@h?",
         "[secrets]\n\tpatterns = \"db://[a-z]+:.*@h?\"\n"},
        {"transcrypt.password", "1234", ""},
        {"commit.gpgsign", "true", ""},
        {"filter.a.required", "false", ""},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) copied = {0};

        settings_copy(&(struct git_setting){.key = rows[i][0], .value = rows[i][1]}, &copied);
        assert_string_equal(buf_text(&copied), rows[i][2]);
    }
}

static void only_harmless_settings_go_out(void **state)
{
    static const struct {
        const char *key, *before, *after;
        bool in_users, in_agents; /* repository */
    } rows[] = {
        {"branch.a.remote", NULL, "origin", true, true},
        {"branch.a.remote", "origin", NULL, true, true},
        {"branch.a.remote", NULL, "other", false, true},
        {"branch.a.remote", NULL, "/elsewhere", false, false},
        {"branch.a.remote", NULL, "https://h/a", false, false},
        {"branch.a.pushremote", "nowhere", "origin", false, true},
        {"branch.a.merge", NULL, "refs/heads/a", true, true},
        {"branch.a.merge", NULL, "--upload-pack=x", false, false},
        {"branch.a.mergeoptions", NULL, "-sx", false, false},
        {"remote.a.url", NULL, "https://h/a", false, true},
        {"remote.a.url", NULL, "git@h:a", false, true},
        {"remote.a.url", NULL, "ext::sh -c x", false, false},
        {"remote.a.url", NULL, "ssh://-oProxyCommand=x/a", false, false},
        {"remote.a.url", NULL, "../a", false, false},
        {"remote.a.fetch", NULL, "+refs/heads/*:refs/remotes/a/*\nrefs/a:refs/b", false, true},
        {"remote.a.uploadpack", NULL, "x", false, false},
        {"submodule.a.url", NULL, "https://h/a", true, true},
        {"submodule.a.url", "https://h/a", "https://h/b", false, true},
        {"submodule.a.url", NULL, "file:///a", false, false},
        {"submodule.a.url", "https://h/a", NULL, false, true},
        {"remote.a.fetch", NULL, TEN(TEN("refs/")) " x", false, false},
        {"submodule.a.update", NULL, "!x", false, false},
        {"extensions.refstorage", NULL, "files:///a", false, false},
        {"core.worktree", NULL, "/", false, false},
        {"core.hookspath", "hooks", NULL, false, false},
    };
    AUTO(listing) users = {0};

    (void)state;
    listing_put(&users, "Cremote.origin.url", "https://h/a");
    for (size_t i = 0; i < COUNT(rows); i++)
        if (setting_is_harmless(&users, rows[i].key, rows[i].before, rows[i].after) !=
                rows[i].in_users ||
            setting_is_harmless(NULL, rows[i].key, rows[i].before, rows[i].after) !=
                rows[i].in_agents)
            fail_msg("%s = %s: wrong verdict", rows[i].key, rows[i].after ?: "(none)");
}

static void names_that_lead_out_are_refused(void **state)
{
    static const char *const refs[] = {"refs/heads/../../x", "refs/heads/a b", "refs/heads/a\nb",
                                       "refs/heads/.a",      "refs/heads/a/",  "refs/heads/a.lock",
                                       "refs/heads/a\\b",    "refs/heads/a[",  "refs/tags/a"};
    static const char *const paths[] = {"", "/a", "a//b", "../a", "a/./b", "a/.GIT/config"};

    (void)state;
    for (size_t i = 0; i < COUNT(refs); i++)
        assert_false(git_is_ref(refs[i], "refs/heads/"));
    for (size_t i = 0; i < COUNT(paths); i++)
        assert_false(git_is_path(paths[i]));
    assert_true(git_is_ref("refs/heads/fix/zo\xC3\xAB-1.2_a@b+c#3", "refs/heads/"));
    assert_true(git_is_path("a/.github/..b"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_keeps_no_credential),
        cmocka_unit_test(only_harmless_settings_go_out),
        cmocka_unit_test(names_that_lead_out_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
