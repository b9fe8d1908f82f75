#include "broker/audit/escape.h"

#include "base/json.h"

#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

static void csv_cells_are_no_formulas(void **state)
{
    static const char *const rows[][2] = {
        {"plain", "plain"},
        {"", ""},
        {"a-b=c", "a-b=c"},
        {"=1+1", "'=1+1"},
        {"+1", "'+1"},
        {"-1", "'-1"},
        {"@A1", "'@A1"},
        {"  =1", "  '=1"},
        {"\t=1", "\\x09=1"},
        {"a\r\n=1", "a\\x0d\\x0a=1"},
        {"a,=1", "\"a,=1\""},
        {"a;=1", "\"a;'=1\""},
        {"a;\"=1", "\"a;\"\"'=1\""},
        {"\xEF\xBC\x9DZ", "'\xEF\xBC\x9DZ"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) out = {0};

        buf_add_csv(&out, rows[i][0]);
        assert_string_equal(buf_text(&out), rows[i][1]);
    }
}

static void html_text_is_no_markup(void **state)
{
    AUTO(buf) out = {0};

    (void)state;
    buf_add_html(&out, "<a b='c'>&\"\x1b");
    assert_string_equal(buf_text(&out), "&#60;a b=&#39;c&#39;&#62;&#38;&#34;\\x1b");
}

static void ascii_json_keeps_the_value(void **state)
{
    static const char text[] = "[\"</script>& \x7F \xC2\x9B \xE2\x80\xA8 \xF0\x9F\x98\x80\"]";
    json_auto_t *before = json_loads(text, 0, NULL);
    AUTO(buf) out = {0};

    (void)state;
    buf_add_ascii_json(&out, reader_of_text(text), true);
    assert_string_equal(buf_text(&out), "[\"\\u003C/script\\u003E\\u0026 \\u007F \\u009B \\u2028 "
                                        "\\uD83D\\uDE00\"]");
    json_auto_t *after = json_loads(buf_text(&out), 0, NULL);
    assert_true(json_equal(before, after));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(csv_cells_are_no_formulas),
        cmocka_unit_test(html_text_is_no_markup),
        cmocka_unit_test(ascii_json_keeps_the_value),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
