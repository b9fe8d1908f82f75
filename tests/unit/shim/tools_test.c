#include "base/file.h"
#include "base/json.h"
#include "shim/tools.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { FILE_MAX = 1 << 20 };

/* Without a directory, files go where they would in an image with a read-only root. */
static const struct scratch IN_MEMORY = {0};

static json_t *grant(const char *id, const char *kind, const char *delivery, const char *rule,
                     const char *origin)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:[{s:s, s:s}]}", "id", id, "template", kind,
                     "secret_kind", kind, "delivery", delivery, "routes", "rule", rule, "origin",
                     origin);
}

/* Takes `grants`. */
static void set_up(json_t *grants, bool shared_network)
{
    const struct tools tools = {grants, &IN_MEMORY, "http://127.0.0.1:1", shared_network};
    struct err err;

    assert_int_equal(clearenv(), 0);
    assert_true(tools_set_up(&tools, &err));
    json_decref(grants);
}

static void read_named(const char *variable, struct buf *out)
{
    const char *path = getenv(variable);
    struct err err;

    assert_true(path && file_read(path, FILE_MAX, out, &err));
}

static json_t *mixed_grants(void)
{
    return json_pack("[o, o, o, o]", grant("g-1", "aws", "direct", "s3", "https://*.s3.test"),
                     grant("g-2", "gitea", "direct", "git", "https://forge.test:8443"),
                     grant("g-3", "static", "proxy", "http", "https://forge.test"),
                     grant("g-4", "static", "proxy", "http", "http://127.0.0.1:9"));
}

static void only_direct_hosts_on_a_shared_network_pass_the_proxy(void **state)
{
    (void)state;
    set_up(mixed_grants(), false);
    assert_string_equal(getenv("NO_PROXY"), "localhost,::1,0.0.0.0");
    set_up(mixed_grants(), true);
    assert_string_equal(getenv("NO_PROXY"), "localhost,::1,0.0.0.0,.s3.test");
}

static void aws_tools_aim_at_the_grant(void **state)
{
    static const char *const rows[][3] = {
        {"https://b-1.s3.us-gov-west-1.amazonaws.com", "AWS_REGION", "us-gov-west-1"},
        {"https://eu-data-1.s3.eu-west-2.amazonaws.com", "AWS_REGION", "eu-west-2"},
        {"https://minio.test:9000", "AWS_ENDPOINT_URL_S3", "https://minio.test:9000"},
        {"https://minio.test:9000", "AWS_REGION", "us-east-1"},
        {"https://iam.amazonaws.com", "AWS_DEFAULT_REGION", "us-east-1"},
        {"https://storage.googleapis.com", "AWS_REQUEST_CHECKSUM_CALCULATION", "when_required"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        set_up(json_pack("[o]", grant("g-1", "aws", "proxy", "s3", rows[i][0])), false);
        assert_string_equal(getenv(rows[i][1]), rows[i][2]);
        assert_string_equal(getenv("AWS_ACCESS_KEY_ID"), PLACEHOLDER);
    }
}

static void direct_aws_grant_replaces_the_placeholder_keys(void **state)
{
    AUTO(buf) config = {0};

    (void)state;
    set_up(mixed_grants(), false);
    assert_null(getenv("AWS_ACCESS_KEY_ID"));
    read_named("AWS_CONFIG_FILE", &config);
    assert_non_null(strstr(buf_text(&config), "[default]\ncredential_process = "
                                              "\"/run/chit/chit-shim\" aws-credentials g-1\n"));
}

static void each_cluster_grant_has_a_context(void **state)
{
    json_auto_t *config = NULL;
    AUTO(buf) text = {0};
    const char *first, *second, *token, *command;
    struct err err;

    (void)state;
    set_up(json_pack("[o, o]", grant("g-1", "kubernetes", "proxy", "http", "https://a.test"),
                     grant("g-2", "kubernetes", "direct", "http", "https://b.test")),
           false);
    read_named("KUBECONFIG", &text);
    assert_true(json_parse(reader_of(text.data, text.len), &config, &err));
    assert_int_equal(json_unpack(config, "{s:[{s:s, s:{s:s}}, {s:s, s:{s:{s:s}}}]}", "users",
                                 "name", &first, "user", "token", &token, "name", &second, "user",
                                 "exec", "command", &command),
                     0);
    assert_string_equal(json_get_string(config, "current-context"), first);
    assert_string_equal(second, "g-2");
    assert_string_equal(token, PLACEHOLDER);
    assert_string_equal(command, "/run/chit/chit-shim");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_direct_hosts_on_a_shared_network_pass_the_proxy),
        cmocka_unit_test(aws_tools_aim_at_the_grant),
        cmocka_unit_test(direct_aws_grant_replaces_the_placeholder_keys),
        cmocka_unit_test(each_cluster_grant_has_a_context),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
