#include "broker/sandbox/path.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void within_respects_segments(void **state)
{
    (void)state;
    assert_string_equal(path_within("/a/b", "/a"), "/b");
    assert_string_equal(path_within("/a", "/a"), "");
    assert_string_equal(path_within("/a", "/"), "/a");
    assert_null(path_within("/ab", "/a"));
    assert_null(path_within("/a", "/a/b"));
}

static void joined_paths_are_tidied(void **state)
{
    static const char *const rows[][2] = {
        {"x/./y//", "/work/x/y"}, {"../../..", "/"},  {"~", "/home"},
        {"~/a/../b", "/home/b"},  {"~x", "/work/~x"}, {"/a/..b", "/a/..b"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_FREE char *path = path_join("/work", "/home", rows[i][0]);

        assert_non_null(path);
        path_tidy(path);
        assert_string_equal(path, rows[i][1]);
    }
}

static void up_stops_at_the_root(void **state)
{
    char path[] = "/a/b";

    (void)state;
    assert_true(path_up(path));
    assert_string_equal(path, "/a");
    assert_true(path_up(path));
    assert_string_equal(path, "/");
    assert_false(path_up(path));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(within_respects_segments),
        cmocka_unit_test(joined_paths_are_tidied),
        cmocka_unit_test(up_stops_at_the_root),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
