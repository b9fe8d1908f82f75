#include "base/json_put.h"

#include "base/json.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void commas_stand_between_members_and_null_writes_nothing(void **state)
{
    json_auto_t *value = json_pack("{s:[i, s]}", "k", 1, "\x7F\xC3\xA9");
    AUTO(buf) out = {0};

    (void)state;
    json_put_string(&out, "absent", NULL);
    json_put_string(&out, "a", "{");
    json_put_open(&out, "list", '[');
    json_put_open(&out, NULL, '{');
    json_put_close(&out, '}');
    json_put_integer(&out, NULL, INT64_MIN);
    json_put_time(&out, NULL, 0);
    json_put_close(&out, ']');
    json_put_members(&out, value);
    json_put_bool(&out, "b", false);
    assert_string_equal(out.data, "\"a\":\"{\",\"list\":[{},-9223372036854775808,null],"
                                  "\"k\":[1,\"\\u007F\\u00E9\"],\"b\":false");
}

/* A record holds both, so its bytes must not depend on which way a text came. */
static void any_text_is_written_as_its_value_would_be(void **state)
{
    static const char *const pieces[] = {
        "a",    "\"",   "\\",   "/",        "\n",           "\x01",         "\x1F",
        "\x7F", "\xFF", "\xC3", "\xC3\xA9", "\xEF\x9C\x80", "\xED\xA0\x80", "\xF0\x9F\x98\x80",
    };
    unsigned seed = 1;

    (void)state;
    for (int round = 0; round < 5000; round++) {
        AUTO(buf) text = {0};
        AUTO(buf) direct = {0};
        AUTO(buf) as_string = {0};
        AUTO(buf) by_value = {0};

        for (int left = rand_r(&seed) % 8; left > 0; left--)
            buf_add_text(&text, pieces[(size_t)rand_r(&seed) % COUNT(pieces)]);
        json_auto_t *value = json_text(buf_text(&text));
        json_put_text(&direct, NULL, buf_text(&text));
        json_put_string(&as_string, NULL, json_string_value(value));
        json_put_value(&by_value, NULL, value);
        assert_string_equal(direct.data, by_value.data);
        assert_string_equal(as_string.data, by_value.data);
        for (size_t i = 0; i < direct.len; i++)
            assert_in_range(direct.data[i], ' ', '~');
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commas_stand_between_members_and_null_writes_nothing),
        cmocka_unit_test(any_text_is_written_as_its_value_would_be),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
