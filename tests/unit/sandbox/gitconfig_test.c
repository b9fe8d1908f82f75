#include "broker/sandbox/gitconfig.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static bool list(void *context, const struct git_setting *setting, struct err *err)
{
    buf_printf(context, "%s.%s.%s=%s|", setting->section,
               setting->subsection ? setting->subsection : "", setting->name,
               setting->value ? setting->value : "(true)");
    (void)err;
    return true;
}

static bool copy(void *context, const struct git_setting *setting, struct err *err)
{
    gitconfig_copy(setting, context);
    (void)err;
    return true;
}

static void reads_what_git_reads(void **state)
{
    static const char *const rows[][2] = {
        {"", ""},
        {"\xEF\xBB\xBF[Core]\r\n\tBare = false \r\n", "core..bare=false|"},
        {"[a]b\n[a.Old]c=", "a..b=(true)|a.old.c=|"},
        {"[a \"S \\\"x\\\"\"] k = v # note\n; note", "a.S \"x\".k=v|"},
        {"[a]\nk = \" #;\"\tx  \n", "a..k= #; x|"},
        {"[a]\nk = one\\\n two\\n\\\\", "a..k=one two\n\\|"},
    };
    struct err err;

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) seen = {0};

        assert_true(gitconfig_parse(reader_of_text(rows[i][0]), list, &seen, &err));
        assert_string_equal(buf_text(&seen), rows[i][1]);
    }
}

static void names_the_bad_line(void **state)
{
    static const char *const rows[] = {"\n[a",           "\n[a b]",        "\n[a \"b]",
                                       "[a]\nk = \"x\n", "[a]\nk = \\q\n", "[a]\n= v"};
    AUTO(buf) seen = {0};
    struct err err;

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        assert_false(gitconfig_parse(reader_of_text(rows[i]), list, &seen, &err));
        assert_non_null(strstr(err.message, "line 2"));
    }
}

static void copy_keeps_no_credential(void **state)
{
    static const char *const rows[][2] = {
        {"[remote \"o\"]url=https://u:p@ss@h:8/a@b?t=1", "remote.o.url=https://h:8/a@b|"},
        {"[remote \"o\"]url=https://token@h", "remote.o.url=https://h|"},
        {"[remote \"o\"]url=ssh://u:p@h:2222/a.git", "remote.o.url=git@h:a.git|"},
        {"[remote \"o\"]url=git@h:a.git\nproxy=http://u:p@x", "remote.o.url=git@h:a.git|"},
        {"[remote \"https://t@h/a\"]promisor", "remote.https://h/a.promisor=(true)|"},
        {"[http]extraheader=x\n[credential]helper=x\n[core]sshcommand=x\n[alias]a=x", ""},
        {"[filter \"lfs\"]clean=git-lfs clean\nsmudge=T=1 x", "filter.lfs.clean=git-lfs clean|"},
        {"[user]name=\"a\\\"\\n[b]\\\\\"", "user..name=a\"\n[b]\\|"},
    };
    struct err err;

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) copied = {0};
        AUTO(buf) seen = {0};

        assert_true(gitconfig_parse(reader_of_text(rows[i][0]), copy, &copied, &err));
        assert_true(gitconfig_parse(reader_of_text(buf_text(&copied)), list, &seen, &err));
        assert_string_equal(buf_text(&seen), rows[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_what_git_reads),
        cmocka_unit_test(names_the_bad_line),
        cmocka_unit_test(copy_keeps_no_credential),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
