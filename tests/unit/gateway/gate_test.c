#include "tests/unit/gateway/support.h"

#include "base/text.h"
#include "broker/gateway/http/gate_path.h"

static void paths_get_one_spelling_or_are_refused(void **state)
{
    static const struct {
        const char *path, *settled;
    } rows[] = {
        {"/", "/"},
        {"/a/b/", "/a/b/"},
        {"/a.b/..c/...", "/a.b/..c/..."},
        {"/%61%2D%5f%7e", "/a-_~"},
        {"/a%20b%25c%C3%a9", "/a%20b%25c%C3%a9"},
        {"/@scope%2fname", "/@scope%2fname"},
        {"/%40scope%2Fname/1.0", "/%40scope%2Fname/1.0"},
        {"/api/v4/projects/a%2Fb%2Fc/issues", "/api/v4/projects/a%2Fb%2Fc/issues"},
        {"/api/v4/projects/1/repository/files/a%2Fb%2Ec",
         "/api/v4/projects/1/repository/files/a%2Fb%2Ec"},
        {"/repos/a/b/contents/c%2Fd", "/repos/a/b/contents/c%2Fd"},
        {"/api/v4/projects/1/repository/files/%2E%2E%2Fa", NULL},
        {"/api/v4/projects/%2E", NULL},
        {"/repos/a/b/contents/c%2F..", NULL},
        {"/a%2Fb%2Ec;d%3Be%252F", "/a%2Fb%2Ec;d%3Be%252F"},
        {"/a/..;b", NULL},
        {"/a/;b", NULL},
        {"/a/%2F", NULL},
        {"/a/%25%32%65%252E", NULL},
        {"/api/v4/projects/a%2F..%2Fb", NULL},
        {"/@a%2f..", NULL},
        {"//", NULL},
        {"/a//", NULL},
        {"/.", NULL},
        {"/a/..", NULL},
        {"/a\\b", NULL},
        {"/a%5Cb", NULL},
        {"/a%255C", NULL},
        {"/a%7F", NULL},
        {"/a%2", NULL},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) path = {0};
        struct err err;

        buf_add_text(&path, rows[i].path);
        if (gate_settle_path(&path, &err) != (rows[i].settled != NULL))
            fail_msg("%s: wrong verdict", rows[i].path);
        assert_string_equal(path.data, rows[i].settled ? rows[i].settled : rows[i].path);
    }
}

static void one_origin_may_have_several_spellings(void **state)
{
    AUTO(client_request) request = {0};
    struct err err;

    (void)state;
    headers_set(&request.headers, "host", "FORGE.test:443");
    assert_true(gate_check(
        &(struct request_line){"GET", "https://Forge.Test?a=b?c", "HTTP/1.1", "https://forge.test"},
        &request, &err));
    assert_string_equal(request.host, "forge.test");
    assert_string_equal(request.path.data, "/");
    assert_string_equal(request.query.data, "a=b?c");
    assert_int_equal(request.headers.count, 0);
}

static void a_websocket_has_no_body(void **state)
{
    AUTO(client_request) request = {0};
    struct err err;

    (void)state;
    assert_false(gated("GET", "/", "Upgrade: websocket\nContent-Length: 1", &request, &err));
    assert_int_equal(err.code, ERR_MALFORMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_get_one_spelling_or_are_refused),
        cmocka_unit_test(one_origin_may_have_several_spellings),
        cmocka_unit_test(a_websocket_has_no_body),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
