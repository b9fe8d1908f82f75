/* Other tools' wildcards in templates, and other spellings of a letter in requests. */
#include "tests/unit/policy/support.h"

#define PATH(text) "'deny':[{'http':'*','path':'" text "'}]"
#define REF(text) "'deny':[{'git':'push','repo':'a/b','refs':['" text "']}]"
#define REPO(text) "'deny':[{'git':'fetch','repo':'" text "'}]"
#define PREFIX(text) "'deny':[{'s3':'read','bucket':'b','prefix':'" text "'}]"
#define VALUE(text) "'deny':[{'http':'*','path':'/','query':{'q':'" text "'}}]"
#define ARN(text) "'deny':[{'aws':'sqs','actions':'*','resources':'" text "'}]"
#define MATCH(text) "'params':{'p':{'match':'" text "'}}," PATH("/${p}")
#define ID "'params':{'id':{'match':'*'}},"

static void a_slip_is_refused_with_chits_spelling(void **state)
{
    static const struct {
        const char *members, *hint;
    } rows[] = {
        {PATH("/u/{id}/k/{key}"), "write \"/u/*/k/*\""},
        {PATH("/u/{id:[0-9]{1,3}}/k"), "\"/u/*/k\""},
        {PATH("/u/{id:[0-9]+}"), "\"/u/*\""},
        {PATH("/u/{rest:.*}"), "\"/u/**\""},
        {PATH("/u/{rest:path}"), "\"/u/**\""},
        {PATH("^/u/.*$"), "\"/u/**\""},
        {PATH("^/u/.+$"), "\"/u/**\""},
        {PATH("/u/\\\\d+/.*"), "\"/u/*/**\""},
        {PATH("/u/{rest...}"), "\"/u/**\""},
        {PATH("/u/{proxy+}"), "\"/u/**\""},
        {PATH("/u/:id/k"), "\"/u/*/k\""},
        {PATH("/u/:id.json"), "\"/u/*.json\""},
        {PATH("/u/:rest*"), "\"/u/**\""},
        {PATH("/u/<int:id>"), "\"/u/*\""},
        {PATH("/u/<path:rest>"), "\"/u/**\""},
        {PATH("/u/[id]"), "\"/u/*\""},
        {PATH("/v[0-9]/u"), "\"/v*/u\""},
        {PATH("/v?/u"), "\"/v*/u\""},
        {PATH("^/u/[^/]+/k$"), "\"/u/*/k\""},
        {PATH("/u/\\\\d+/k\\\\.json"), "\"/u/*/k.json\""},
        {PATH("/u/.+"), "\"/u/**\""},
        {PATH("/u/(.*)"), "\"/u/**\""},
        {PATH("/u/*path"), "\"/u/**\""},
        {PATH("/(a|b)/{id}"), "one rule for each of \"/a/*\", \"/b/*\""},
        {ID PATH("/u/{id}"), "\"/u/${id}\""},
        {ID PATH("/u/{{ id }}"), "\"/u/${id}\""},
        {ID PATH("/u/$id/${id}"), "\"/u/${id}/${id}\""},
        {REF("refs/heads/{main,master}"), "[\"refs/heads/main\", \"refs/heads/master\"]"},
        {REF("refs/heads/@(a|b)/**"), "[\"refs/heads/a/**\", \"refs/heads/b/**\"]"},
        {REF("refs/heads/a,refs/tags/b"), "[\"refs/heads/a\", \"refs/tags/b\"]"},
        {REF("refs/tags/v[0-9]*"), "\"refs/tags/v*\""},
        {REF("refs/heads/agent/$task"), "\"refs/heads/agent/${task}\""},
        {REPO("acme/{app,web}"), "one rule for each of \"acme/app\", \"acme/web\""},
        {REPO("acme/app|acme/web"), "one rule for each of \"acme/app\", \"acme/web\""},
        {REPO("<owner>/app"), "\"*/app\""},
        {PREFIX("users/{id}/"), "has no wildcard"},
        {PREFIX("out/{task}/"), "\"out/${task}/\""},
        {VALUE("{open,closed}"), "[\"open\", \"closed\"]"},
        {VALUE(".*"), "\"*\""},
        {VALUE("[0-9]+"), "\"*\""},
        {ARN("arn:aws:sqs:{region}:<account>:q"), "\"arn:aws:sqs:*:*:q\""},
        {MATCH("[a-z]+"), "\"*\""},
        {MATCH(".*"), "\"**\""},
        {MATCH("dev|test"), "a template for each of \"dev\", \"test\""},
        {"'follow':'{region}.h.test'," PATH("/"), "\"*.h.test\""},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        json_auto_t *document = document_of(rows[i].members);
        struct err err;

        if (template_check_syntax(document, &err))
            fail_msg("%s passed", rows[i].members);
        assert_contains(err.hint, rows[i].hint);
    }
}

static void names_of_real_apis_pass(void **state)
{
    static const char *const rows[] = {
        ID PATH("/u/${id}/${task}/**"),
        ID PATH("/2.0/users/{${id}}"),
        PATH("/2.0/users/{c788b2da-b7a2-404c-9e26-d3f077557007}"),
        PATH("/v1/things/*:cancel"),
        PATH("/v1.0/me/drive/root:/**:/content"),
        PATH("/:x:/r/sites/a"),
        PATH("/odata/Users(*)/$value"),
        PATH("/v1.0/$batch"),
        PATH("/api/v2/users/auth0|*"),
        PATH("/contents/app/%5Bid%5D/%7Bx%7D/%3Aid"),
        PATH("/repos/a/b/compare/main...*"),
        PATH("/**/.*"),
        PATH("/pkg/libstdc++/report.*"),
        PATH("/@scope/name/-/a,b"),
        REF("refs/tags/v1.*"),
        REF("refs/heads/fix(ui),more"),
        REPO("~user/a.b"),
        PREFIX("year=2030/[draft] (1)/12:30/"),
        PREFIX("{c788b2da-b7a2-404c-9e26-d3f077557007}/"),
        VALUE("up{job}"),
        VALUE("{app=*}"),
        VALUE("[1,2]"),
        VALUE("title|url"),
        VALUE("why?"),
        ARN("arn:aws:lambda:us-east-?:1:function:f:$LATEST"),
        "'follow':'[::1]:8443'," PATH("/"),
    };
    json_auto_t *builtins = template_builtins();
    const char *name;
    json_t *builtin;

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(template) *template = template_of(rows[i]);
        struct err err;

        if (!template_check_syntax(template_document(template), &err))
            fail_msg("%s: %s", rows[i], err.message);
    }
    json_object_foreach (builtins, name, builtin)
        assert_null(template_syntax_warning(builtin));
}

static void what_may_be_a_name_gets_a_warning(void **state)
{
    static const struct {
        const char *members;
        size_t count;
    } rows[] = {{PATH("/u/.*/k"), 1}, {PATH("/u/+/k"), 1}, {REPO("acme/.*"), 1}, {PATH("/**/.*")}};

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(template) *template = template_of(rows[i].members);
        json_auto_t *warnings = template_warnings(template);

        assert_int_equal(json_array_size(warnings), rows[i].count);
    }
}

static bool is_denied(const char *pattern, const char *path)
{
    AUTO_FREE char *members =
        text_format("'allow':[{'http':'*','path':'/**'}]," PATH("%s"), pattern);
    AUTO_FREE char *request = text_format("GET %s", path);
    AUTO(scope) *scope = scope_of(members, "");
    struct decision verdict = decide(scope, request);

    assert_true(verdict.allowed || text_equal(verdict.rule, "deny[0]"));
    return !verdict.allowed;
}

static void a_deny_rule_holds_for_every_spelling_of_a_name(void **state)
{
    static const struct {
        const char *pattern, *path;
        bool denied;
    } rows[] = {
        {"/risk", "/r%C4%B1%C5%BF%E2%84%AA", true}, /* dotless i, long s, Kelvin sign */
        {"/risk", "/%EF%BC%B2isk", true},           /* a full-width R */
        {"/risk", "/r%C3%ADsk", true},
        {"/risk", "/ri%E2%80%8Csk", true},
        {"/risk/*", "/risk.%20/a", true},
        {"/file", "/%EF%AC%81le", true},
        {"/Straße", "/STRASSE", true},
        {"/école", "/E%CC%81COLE", true},
        {"/отчёт", "/%D0%9E%D0%A2%D0%A7%D0%81%D0%A2", true},
        {"/u/*/k", "/u/%E2%80%8B/k/", true},
        {"/api/v4/projects/7", "/api/v4/projects/007.json", true},
        {"/u/0*", "/u/01", true},
        {"/a/b/c/d/feed.rss", "/a/b.rss/c/d/feed.rss", true},
        {"/u/7", "/u/70", false},
        {"/me", "/%E6%97%A5%E6%9C%AC", false},
        {"/＊", "/a", false},
        {"/risk", "/r%FFsk", false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++)
        if (is_denied(rows[i].pattern, rows[i].path) != rows[i].denied)
            fail_msg("%s against %s", rows[i].path, rows[i].pattern);
}

/* Each of these syllables folds to three times its length. */
static void a_pattern_that_folds_beyond_the_limit_still_denies(void **state)
{
    AUTO(buf) path = {0};

    (void)state;
    buf_add_char(&path, '/');
    for (int i = 0; i < 300; i++)
        buf_add_text(&path, "한");
    assert_true(is_denied(path.data, path.data));
    assert_false(is_denied(path.data, "/한"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slip_is_refused_with_chits_spelling),
        cmocka_unit_test(names_of_real_apis_pass),
        cmocka_unit_test(what_may_be_a_name_gets_a_warning),
        cmocka_unit_test(a_deny_rule_holds_for_every_spelling_of_a_name),
        cmocka_unit_test(a_pattern_that_folds_beyond_the_limit_still_denies),
    };

    return cmocka_run_group_tests(tests, start_base, NULL);
}
