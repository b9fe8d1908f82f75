#include "broker/providers/rest.h"

#include "base/json.h"
#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define FETCH(repo) "{'git': 'fetch', 'repo': '" repo "'}"
#define PUSH(repo) "{'git': 'push', 'repo': '" repo "'}"
#define HTTP(method, path)                                                                         \
    "{'http': ['" method "'], 'path': '" path "', 'origin': 'https://x.test'}"
#define S3(operation, bucket) "{'s3': ['" operation "'], 'bucket': '" bucket "', 'prefix': ''}"
#define MINT(members) ", 'mint': {" members "}"
#define DIRECT ", 'delivery': 'direct'"
#define ACCOUNT "'namespace': 'dev', 'service_account': "

static json_t *quoted_json(char *text)
{
    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    return json_loads(text, 0, NULL);
}

static void a_scope_that_cannot_be_narrowed_is_refused(void **state)
{
    static const struct {
        const char *kind, *allow, *more, *cause; /* no cause: it passes */
    } rows[] = {
        {"github-app", FETCH("acme/app") "," HTTP("GET", "/api/repos/Acme/lib/**"), ""},
        {"github-app", FETCH("acme/*"), ""},
        {"github-app", FETCH("acme/*") "," PUSH("acme/app"), ""},
        {"github-app", FETCH("acme/*") "," PUSH("acme/app"), DIRECT, "also write to acme/*"},
        {"github-app", FETCH("acme/lib") "," PUSH("acme/app"), DIRECT, "also write to acme/lib"},
        {"github-app", PUSH("acme/lib") "," HTTP("POST", "/api/repos/acme/app/issues"), DIRECT,
         "also write to"},
        {"github-app", FETCH("acme/lib") "," PUSH("acme/app"), DIRECT ", 'unenforced': ['repo']"},
        {"github-app", FETCH("acme/App") "," PUSH("acme/app"), DIRECT},
        {"github-app", FETCH("acme/lib") "," PUSH("acme/*"), DIRECT},
        {"github-app", FETCH("acme/app-*"), "", "OWNER/NAME"},
        {"github-app", FETCH("**"), "", "OWNER/NAME"},
        {"github-app", FETCH("acme/app") "," FETCH("other/app"), "", "one owner"},
        {"github-app", HTTP("GET", "/user"), "", "no rule names a repository"},
        {"github-app", HTTP("GET", "/user"), MINT("'repositories': ['acme/app']")},
        {"github-app", HTTP("GET", "/user"), MINT("'repositories': ['../app']"), "OWNER/NAME"},
        {"github-app", HTTP("GET", "/user"), MINT("'repositories': ['a/b?c']"), "OWNER/NAME"},
        {"github-app", HTTP("*", "/api/repos/acme/app/**"), "", "which GitHub permissions"},
        {"github-app", FETCH("a/b") ", {'graphql': 'query'}", "", "allow[1]"},
        {"github-app", FETCH("a/b"), MINT("'permissions': {}"), "at least one"},
        {"github-app", FETCH("a/b"), MINT("'permissions': {'issues': true}"), "read, write"},
        {"github-app", FETCH("a/b"), MINT("'api_url': 'https://x.test'"), "api_url"},
        {"gitlab", FETCH("a/b/c") "," HTTP("GET", "/api/projects/a%2Fb%2Fc/**"), ""},
        {"gitlab", FETCH("a/*"), "", "one whole project"},
        {"gitlab", FETCH("a/b") "," HTTP("GET", "/api/projects/7"), "", "one project"},
        {"gitlab", HTTP("GET", "/api/user"), "", "no rule names a project"},
        {"gitlab", FETCH("a/b"), MINT("'project': '../users'"), "one whole project"},
        {"gitlab", FETCH("a/b"), MINT("'role': 'owner'"), "mint.role"},
        {"gitlab", FETCH("a/b"), MINT("'scopes': ['self_rotate']"), "self_rotate"},
        {"gitlab", FETCH("a/b"), MINT("'scopes': []"), "empty"},
        {"gitlab", FETCH("a/b"), MINT("'scopes': 'api'"), "list"},
        {"gitea", HTTP("GET", "/api/**"), "", "which Gitea scopes"},
        {"gitea", HTTP("GET", "/api/**"), MINT("'scopes': ['read:user']")},
        {"gitea", FETCH("a/b"), MINT("'scopes': ['all']"), "not a narrow"},
        {"gitea", HTTP("POST", "/api/users/bot/tokens"), DIRECT, "could make tokens"},
        {"gcp", S3("delete", "data"), ""},
        {"gcp", S3("delete", "data"), DIRECT, "no role that deletes"},
        {"gcp", S3("read", "data") "," HTTP("GET", "/"), "", "no other service"},
        {"gcp",
         "{'http': ['GET'], 'path': '/storage/v1/b/*/o', 'origin': "
         "'https://storage.googleapis.com'}",
         "", "bucket names"},
        {"gcp", HTTP("GET", "/"), "", "OAuth scopes"},
        {"gcp", S3("read", "data"), MINT("'impersonate': 'a@b'"), "impersonate"},
        {"oauth2", HTTP("GET", "/"), "", "mint.scopes is missing"},
        {"oauth2", HTTP("GET", "/"), MINT("'scopes': []")},
        {"oauth2", HTTP("GET", "/"), MINT("'scopes': ['read admin']"), "one word"},
        {"oauth2", HTTP("GET", "/"), MINT("'scopes': [], 'token_url': 'https://x.test'"),
         "token_url"},
        {"kubernetes", HTTP("GET", "/"), MINT(ACCOUNT "'agent'")},
        {"kubernetes", HTTP("GET", "/"), "", "mint.namespace"},
        {"kubernetes", HTTP("GET", "/"), MINT(ACCOUNT "'..'"), "mint.service_account"},
        {"kubernetes", HTTP("GET", "/"), MINT(ACCOUNT "'a/proxy'"), "mint.service_account"},
    };
    json_auto_t *settings = json_pack("{s:s}", "api_url", "https://x.test/api");
    const struct secret secret = {.settings = settings};

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_FREE char *text = text_format("{'allow': [%s]%s}", rows[i].allow, rows[i].more);
        json_auto_t *bound = quoted_json(text);
        struct err err = {0};

        assert_non_null(bound);
        bool ok = provider_find(rows[i].kind, &err)->check(&secret, bound, &err);
        if (ok != !rows[i].cause || (!ok && !strstr(err.message, rows[i].cause)))
            fail_msg("%s %s: %s", rows[i].kind, text, ok ? "passed" : err.message);
    }
}

static void a_boundary_holds_ten_rules(void **state)
{
    json_auto_t *bound = json_pack("{s:[]}", "allow");
    struct err err;

    (void)state;
    for (int count = 1; count <= 11; count++) {
        json_array_append_new(json_object_get(bound, "allow"),
                              json_pack("{s:[s, s], s:o}", "s3", "read", "list", "bucket",
                                        json_sprintf("bucket-%d", count)));
        assert_int_equal(provider_gcp.check(NULL, bound, &err), count <= 10);
    }
}

static void only_a_call_that_may_have_worked_is_uncertain(void **state)
{
    static const struct {
        struct response response;
        bool retry, uncertain;
    } rows[] = {
        {{.sent = false}, true, false},
        {{.sent = true}, true, true},
        {{true, 500}, true, true},
        {{true, 503}, true, true},
        {{true, 503, .retry_after = 1000}, true, false},
        {{true, 429}, true, false},
        {{true, 403}, false, false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct provider_failure creating = {0}, reading = {0};

        failure_from_response(&creating, &rows[i].response, true);
        failure_from_response(&reading, &rows[i].response, false);
        assert_int_equal(creating.retry, rows[i].retry);
        assert_int_equal(creating.uncertain, rows[i].uncertain);
        assert_false(reading.uncertain);
    }
}

static void redaction_keeps_the_cause_and_its_ids(void **state)
{
    json_auto_t *material = json_pack("{s:s}", "token", "p w&d");
    AUTO(buf) out = {0};

    (void)state;
    rest_redact(&out,
                "p w&d, p%20w%26d and 0123456789012345678901234567890123456789 are wrong\r\n"
                "Trace ID: 255d1aef-8c98-452f-ac51-23d051240864",
                &(struct secret){.material = material});
    assert_string_equal(out.data, "[redacted], [redacted] and [redacted] are wrong  "
                                  "Trace ID: 255d1aef-8c98-452f-ac51-23d051240864");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scope_that_cannot_be_narrowed_is_refused),
        cmocka_unit_test(a_boundary_holds_ten_rules),
        cmocka_unit_test(only_a_call_that_may_have_worked_is_uncertain),
        cmocka_unit_test(redaction_keeps_the_cause_and_its_ids),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
