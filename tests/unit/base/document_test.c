#include "base/document.h"

#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define BYTES(literal) literal, sizeof(literal) - 1

static void text_is_decoded_or_its_fault_is_placed(void **state)
{
    static const struct {
        const char *bytes;
        size_t len;
        const char *result; /* the text, or the error's message */
    } rows[] = {
        {BYTES(""), ""},
        {BYTES("\xEF\xBB\xBF\xEF\xBB\xBFx"), "x"},
        {BYTES("\xFF\xFEx\0\x3D\xD8\0\xDE"), "x\U0001F600"},
        {BYTES("\xFE\xFF\x20\xAC"), "\u20AC"},
        {BYTES("x\0y\0"), "xy"},
        {BYTES("\0x\0y"), "xy"},
        {BYTES("x\0\n\0\x3D\xD8"), "line 2, column 1: broken UTF-16"},
        {BYTES("x\0y"), "line 1, column 2: broken UTF-16"},
        {BYTES("xy\xED\xA0\x80"), "line 1, column 3: the text is not UTF-8"},
        {BYTES("xy\0\xFF"), "line 1, column 3: a NUL byte; this is not UTF-8 or UTF-16 text"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) text = {0};
        struct err err;
        bool ok = document_decode(reader_of(rows[i].bytes, rows[i].len), &text, &err);

        assert_string_equal(ok ? buf_text(&text) : err.message, rows[i].result);
    }
}

static void bad_json_is_explained(void **state)
{
    static const char *const rows[][2] = {
        {"{\"a\": 1 \"b\": 2}", "column 9: expected ',' or '}'"},
        {"{\"a\": [{} 2]}", "column 11: expected ',' or ']'"},
        {"{\"a\" 1}", "expected ':'"},
        {"{\"a\": [], b: 2}", "expected a key in double quotes"},
        {"token", "expected a JSON object"},
        {"{} {}", "more text follows"},
        {"{\"a\": \u00E9}", "not a JSON value"},
        {"{\"a\": }", "invalid JSON"},
        {"{\"a\": \"C:\\dir\n\"}", "a bad escape"},
        {"{\"a\": \"x\n\"}", "runs past the end of its line"},
        {"{\"a\tb\": 1}", "a control character"},
        {"{\"a\": \"\\u0000\"}", "a NUL character"},
        {"{\"a\": 99999999999999999999}", "the number is too large"},
        {"{\"a\": [1", "ends too early"},
        {"{\"a\": 1, \"a\": 2}", "column 10: the key \"a\" is repeated"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        json_auto_t *value = NULL;
        struct err err;

        assert_false(document_parse(reader_of_text(rows[i][0]), &value, &err));
        if (!strstr(err.message, rows[i][1]))
            fail_msg("%s: %s", rows[i][0], err.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_decoded_or_its_fault_is_placed),
        cmocka_unit_test(bad_json_is_explained),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
