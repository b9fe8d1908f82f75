#include "broker/upstream/xml.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Each element as PATH=TEXT and a space. */
static bool flatten(const char *document, struct buf *out)
{
    AUTO(xml) xml = {.in = reader_of_text(document)};
    enum xml_step step;

    while ((step = xml_next(&xml)) == XML_ELEMENT)
        buf_printf(out, "%s=%s ", xml.path.data, buf_text(&xml.text));
    return step == XML_DONE;
}

static void reads_elements_and_references(void **state)
{
    AUTO(buf) out = {0};

    (void)state;
    assert_true(
        flatten("\xEF\xBB\xBF<?xml version=\"1.0\" encoding='utf-8'?>\r\n<a xmlns=\"u\">\r\n"
                " <b> x&amp;&lt;&#xD;&#233;</b ><c /><b></b></a>\n",
                &out));
    assert_string_equal(out.data, "/a/b= x&<\r\xC3\xA9 /a/c= /a/b= /a= ");
}

static void refuses_what_parsers_read_differently(void **state)
{
    static const char *const documents[] = {
        "",
        "<a>",
        "</a>",
        "<a></b>",
        "<a/><a/>",
        "<a/>x",
        "x<a/>",
        "<a>x<b/></a>",
        "<a><b/>x</a>",
        "<a>x<!-- c -->y</a>",
        "<a><![CDATA[x]]></a>",
        "<!DOCTYPE a><a/>",
        "<a><?p?></a>",
        "<n:a/>",
        "<a b=\">\"/>",
        "<a b=c/>",
        "<a>&other;</a>",
        "<a>&#0;</a>",
        "<a>&#xD800;</a>",
        "<a>&#x110000;</a>",
        "<a>&#65</a>",
        "<a>x\ry</a>",
        "<a>\xFF</a>",
        "<?xml version=\"1.0\" encoding=\"UTF-7\"?><a/>",
    };
    AUTO(buf) deep = {0};
    AUTO(buf) out = {0};

    (void)state;
    for (size_t i = 0; i < COUNT(documents); i++)
        if (flatten(documents[i], &out))
            fail_msg("accepted: %s", documents[i]);
    for (int i = 0; i < 2 * XML_PATH_MAX; i++)
        buf_add_text(&deep, i < XML_PATH_MAX ? "<a>" : "</a>");
    assert_false(flatten(deep.data, &out));
}

static void any_text_stays_text(void **state)
{
    AUTO(buf) document = {0};
    AUTO(buf) out = {0};

    (void)state;
    buf_add_text(&document, "<a>");
    buf_add_xml(&document, "</a>&\r\xFF\xEF\xBF\xBF");
    buf_add_text(&document, "</a>");
    assert_true(flatten(document.data, &out));
    assert_string_equal(out.data, "/a=</a>&\\x0d\\xff\xEF\xBF\xBD ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_elements_and_references),
        cmocka_unit_test(refuses_what_parsers_read_differently),
        cmocka_unit_test(any_text_stays_text),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
