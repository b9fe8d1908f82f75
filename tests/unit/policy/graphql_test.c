#include "tests/unit/policy/support.h"

#include "broker/policy/rules/graphql_document.h"

/* "query a b; mutation c", or the error. */
static void summarise(const char *text, bool is_body, struct buf *out)
{
    struct action action = {0};
    AUTO(arena) arena = {0};
    AUTO(buf) body = {0};
    struct err err;

    buf_add_text(&body, is_body ? text : "{");
    if (!is_body) {
        json_put_string(&body, "query", text);
        json_put_close(&body, '}');
    }
    if (!graphql_read_parts(reader_of(body.data, body.len), &arena, &action, &err))
        buf_printf(out, "error: %s", err.message);
    for (size_t i = 0; i < action.part_count; i++) {
        if (action.parts[i].starts_group)
            buf_printf(out, "%s%s", i ? "; " : "", action.parts[i].op);
        buf_printf(out, " %s", action.parts[i].name);
    }
}

static void assert_refused(const char *text, bool is_body, const char *cause)
{
    AUTO(buf) out = {0};

    summarise(text, is_body, &out);
    assert_contains(out.data, "error: ");
    assert_contains(out.data, cause);
}

static void every_top_level_field_is_found(void **state)
{
    static const char *const rows[][2] = {
        {"{a}", "query a"},
        {"mutation{create: merge(input:{id:1}){ok}}", "mutation merge"},
        {"query Q($a:[Int!]=[1,-2.5e+3],$o:O={x:{y:1}}) @d(a:1){a,b @skip(if:true){c} a}",
         "query a b"},
        {"query A{a} mutation B{b} subscription C{c}", "query a; mutation b; subscription c"},
        {"mutation{...F} fragment F on M{a ...G} fragment G on M{b ...F}", "mutation a b"},
        {"mutation{... on M @d{a ...{b}} ... @include(if:$x){c} d}", "mutation a b c d"},
        {"{a{...F ...on T{x}}} fragment F on T{y}", "query a"},
        {"{a(s:\"} merge {\\\" \\\\\") b(s:\"\\u00e9\\u{1F600}\")}", "query a b"},
        {"{a(s:\"\"\"\n \" \\\"\"\" ) merge( # \n\"\"\") b(s:\"\")}", "query a b"},
        {"\xEF\xBB\xBF{a # } merge \"\r\n b}", "query a b"},
        {"query query{query mutation:fragment on}", "query query fragment on"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) out = {0};

        summarise(rows[i][0], false, &out);
        assert_string_equal(out.data, rows[i][1]);
    }
}

static void what_is_unclear_is_refused(void **state)
{
    static const char *const rows[][2] = {
        {"", "no operation"},
        {"{}", "no field"},
        {"{a", "expected a name"},
        {"{a}}", "expected a query"},
        {"{a(b:[1)]}", "do not match"},
        {"{a{b", "do not match"},
        {"{...F}", "names no fragment"},
        {"{...F} fragment F on T{a} fragment F on T{b}", "same name"},
        {"fragment F{a}", "then 'on'"},
        {"type T{a:Int}", "expected a query"},
        {"query Q", "expected '{'"},
        {"{a #\r merge\n}", "comment"},
        {"{a #\xE2\x80\xA8 merge\n}", "comment"},
        {"{a(s:\"x\ny\")}", "not closed"},
        {"{a(s:\"\"\"x)}", "not closed"},
        {"{a(s:\"\\x\")}", "bad escape"},
        {"{a(s:\"\\u\") b(s:\"\")}", "bad escape"},
        {"{a(s:\"\"\"\\\\\"\"\") merge(s:\"\"\")}", "two backslashes"},
        {"{a(s:\"\"\"x\"\"\"\")}", "three quotes"},
        {"{a(s:\"x\"\"y\")}", "touch"},
        {"{a(s:\"\x01\")}", "control"},
        {"{a(n:1x)}", "number"},
        {"{a(s:'x')}", "not GraphQL"},
        {"{a\xC2\xA0}", "not GraphQL"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_refused(rows[i][0], false, rows[i][1]);
}

static void bodies_may_be_batches(void **state)
{
    AUTO(buf) out = {0};

    (void)state;
    summarise("[{\"query\":\"{a}\",\"variables\":{},\"operationName\":null},{\"query\":\"mutation{"
              "\\u0062}\"}]",
              true, &out);
    assert_string_equal(out.data, "query a; mutation b");
    assert_refused("[]", true, "no \"query\"");
    assert_refused("[[{\"query\":\"{a}\"}]]", true, "no \"query\"");
    assert_refused("{\"query\":\"{a}\",\"query\":\"{b}\"}", true, "repeated");
    assert_refused("{\"query\":\"{a}\",\"Query\":\"{b}\"}", true, "unknown member");
    assert_refused("{\"query\":\"{a}\",\"extensions\":{\"persistedQuery\":{}}}", true, "persisted");
    assert_refused("query=mutation{a}", true, "invalid JSON");
}

static void repeat(struct buf *out, const char *start, const char *piece, int count,
                   const char *end)
{
    buf_truncate(out, 0);
    buf_add_text(out, start);
    for (int i = 0; i < count; i++)
        buf_add_text(out, piece);
    buf_add_text(out, end);
}

static void limits_hold(void **state)
{
    AUTO(buf) text = {0};

    (void)state;
    repeat(&text, "{a", "{b", 100000, "");
    assert_refused(text.data, false, "more than 64 levels");
    repeat(&text, "{", "...{", 100000, "");
    assert_refused(text.data, false, "more than 64 levels");
    repeat(&text, "", "{a}", 257, "");
    assert_refused(text.data, false, "more than 256 operations");
    repeat(&text, "{", "a", 257, "}");
    assert_refused(text.data, false, "more than 256 bytes in a name");
    repeat(&text, "[", "{\"query\":\"{a}\"},", 256, "{}]");
    assert_refused(text.data, true, "more than 256 requests");
    repeat(&text, "{a}", " ", GRAPHQL_BODY_MAX, "");
    assert_refused(text.data, true, "more than 1048576 bytes");
    /* Small as text, but each operation reaches all of the fragment. */
    repeat(&text, "", "{...F}", 250, "fragment F on T{");
    for (int i = 0; i < 100; i++)
        buf_printf(&text, "f%d ", i);
    buf_add_char(&text, '}');
    assert_refused(text.data, false, "more than 20000 top-level");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_top_level_field_is_found),
        cmocka_unit_test(what_is_unclear_is_refused),
        cmocka_unit_test(bodies_may_be_batches),
        cmocka_unit_test(limits_hold),
    };

    return cmocka_run_group_tests(tests, start_base, NULL);
}
