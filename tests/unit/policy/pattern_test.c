#include "tests/unit/policy/support.h"

#include <regex.h>

static void patterns_respect_segments(void **state)
{
    static const struct {
        const char *pattern, *text;
        bool matches;
    } rows[] = {
        {"acme/*", "acme/app", true},
        {"acme/*", "acme/a/b", false},
        {"acme/*", "acme/", false},
        {"acme/*", "acme", false},
        {"a/*/b", "a//b", false},
        {"v*", "v", true},
        {"x/**", "x", true},
        {"x/**", "x/", true},
        {"x/**", "x/a/b", true},
        {"x/**", "xy", false},
        {"a/**/b", "a/b", true},
        {"a/**/b", "a/x/y/b", true},
        {"a/**/b", "a/xb", false},
        {"**/b", "b", true},
        {"**/b", "ab", false},
        {"a**z", "a/b/z", true},
        {"a*z", "a/z", false},
        {"", "", true},
        {"", "a", false},
        {"**", "", true},
        {"abc", "ab", false},
        {"A", "a", false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++)
        if (pattern_matches(rows[i].pattern, rows[i].text) != rows[i].matches)
            fail_msg("%s against %s", rows[i].pattern, rows[i].text);
}

static void patterns_agree_with_regular_expressions(void **state)
{
    static const char *const segments[][2] = {
        {"/a", "/a"},      {"/ab", "/ab"},     {"/*", "/[^/]+"},         {"/a*", "/a[^/]*"},
        {"/**", "(/.*)?"}, {"/*b", "/[^/]*b"}, {"/*a*", "/[^/]*a[^/]*"}, {"/a**b", "/a.*b"},
    };
    size_t matched = 0;

    (void)state;
    for (int round = 0; round < 150; round++) {
        AUTO(buf) pattern = {0};
        AUTO(buf) expression = {0};
        regex_t compiled;

        buf_add_char(&expression, '^');
        for (size_t n = 1 + random_below(4); n; n--) {
            const char *const *segment = PICK(segments);
            buf_add_text(&pattern, segment[0]);
            buf_add_text(&expression, segment[1]);
        }
        buf_add_char(&expression, '$');
        assert_int_equal(regcomp(&compiled, expression.data, REG_EXTENDED | REG_NOSUB), 0);
        for (int attempt = 0; attempt < 60; attempt++) {
            char text[12] = "/";

            for (size_t n = random_below(sizeof text - 1); n; n--)
                text[n] = "aab/"[random_below(4)];
            bool expected = regexec(&compiled, text, 0, NULL, 0) == 0;
            matched += expected;
            if (pattern_matches(pattern.data, text) != expected)
                fail_msg("%s against %s", pattern.data, text);
        }
        regfree(&compiled);
    }
    assert_true(matched > 500);
}

/* A backtracking matcher would not finish. */
static void many_stars_do_not_backtrack(void **state)
{
    AUTO(buf) pattern = {0};
    AUTO(buf) text = {0};

    (void)state;
    for (int i = 0; i < 200; i++)
        buf_add_text(&pattern, "a*a**");
    buf_add_char(&pattern, 'b');
    for (int i = 0; i < 1000; i++)
        buf_add_char(&text, 'a');
    assert_false(pattern_matches(pattern.data, text.data));
    buf_add_char(&text, 'b');
    assert_true(pattern_matches(pattern.data, text.data));
    buf_add_text(&pattern, "************************************");
    assert_false(pattern_matches(pattern.data, text.data)); /* over the limit */
}

static void origins_have_one_spelling(void **state)
{
    static const char *const rows[][2] = {
        {"HTTPS://Git.Example.com:443/", "https://git.example.com"},
        {"http://a:80", "http://a"},
        {"http://a:443", "http://a:443"},
        {"https://*.a.test:08443", "https://*.a.test:8443"},
        {"https://[0:0::1]:1", "https://[::1]:1"},
        {"a.test", NULL},
        {"ftp://a", NULL},
        {"https://", NULL},
        {"https://a/b", NULL},
        {"https://a?b", NULL},
        {"https://u:pw@a", NULL},
        {"https://a:0", NULL},
        {"https://a:65536", NULL},
        {"https://a..b", NULL},
        {"https://a.", NULL},
        {"https://*", NULL},
        {"https://a.*.b", NULL},
        {"https://[::g]", NULL},
        {"https://[::1", NULL},
        {"https://\u00E4.test", NULL},
    };
    AUTO(buf) out = {0};
    struct err err;

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        buf_truncate(&out, 0);
        if (origin_normalise(rows[i][0], true, &out, &err) != (rows[i][1] != NULL))
            fail_msg("%s: wrong verdict", rows[i][0]);
        assert_string_equal(buf_text(&out), rows[i][1] ? rows[i][1] : "");
        assert_true(rows[i][1] || !strstr(err.message, "pw"));
    }
    assert_false(origin_normalise("https://*.a.test", false, &out, &err));
}

static void a_wildcard_is_one_label(void **state)
{
    static const char *const others[] = {
        "https://a.test",  "https://x.y.a.test", "https://x.a.test:8443",
        "http://x.a.test", "https://xa.test",    "https://x.a.test.evil.test",
    };

    (void)state;
    assert_true(origin_matches("https://*.a.test", "https://x.a.test"));
    for (size_t i = 0; i < COUNT(others); i++)
        assert_false(origin_matches("https://*.a.test", others[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_respect_segments),
        cmocka_unit_test(patterns_agree_with_regular_expressions),
        cmocka_unit_test(many_stars_do_not_backtrack),
        cmocka_unit_test(origins_have_one_spelling),
        cmocka_unit_test(a_wildcard_is_one_label),
    };

    return cmocka_run_group_tests(tests, start_base, NULL);
}
