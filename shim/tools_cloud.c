#include "shim/tools_cloud.h"

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "shim/own_task.h"

/* Where AWS's global endpoints are, and what other vendors' S3 takes. */
#define FALLBACK_REGION "us-east-1"

enum { AWS_CONFIG_MAX = 1 << 20 };

static bool has_kind(const json_t *grant, const char *kind)
{
    return text_equal(json_get_string(grant, "secret_kind"), kind);
}

static bool is_region(struct reader label)
{
    return reader_span(&label, "abcdefghijklmnopqrstuvwxyz").left == 2 &&
           reader_skip(&label, "-") && reader_span(&label, "abcdefghijklmnopqrstuvwxyz-").left &&
           reader_span(&label, "0123456789").left && !label.left;
}

/* The last label, if it looks like eu-west-1. An earlier one may be a bucket's name. */
static struct reader region_of(struct reader host)
{
    for (struct reader label; reader_until(&host, ".", &label);)
        continue;
    return is_region(host) ? host : reader_of_text("");
}

static void set_default(const char *name, const char *value)
{
    if (!*(getenv(name) ?: ""))
        env_set(name, value);
}

/* Some SDKs read one variable and some the other. The first region to be named stays. */
static void aws_set_region(const char *region)
{
    if (!region || !*region)
        return;
    set_default("AWS_REGION", region);
    set_default("AWS_DEFAULT_REGION", region);
}

/* Other vendors' S3, such as Google's, refuses the checksums that AWS's clients add unasked. */
static void aws_aim_at_other_vendor(const char *origin)
{
    set_default("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required");
    set_default("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required");
    if (!strchr(origin, '*') && !getenv("AWS_ENDPOINT_URL"))
        set_default("AWS_ENDPOINT_URL_S3", origin);
}

/* The tools must aim at the origin that the grant names: its region, or another vendor's S3. */
static void aws_aim(const json_t *grant, size_t route)
{
    const char *origin = grant_origin(grant, route);
    struct reader host = origin_host(origin);

    if (reader_chop(&host, ".amazonaws.com") || reader_chop(&host, ".amazonaws.com.cn")) {
        const struct reader region = region_of(host);
        AUTO_FREE char *name = xstrndup((const char *)region.at, region.left);

        aws_set_region(name);
    } else if (grant_route_is(grant, route, "s3")) {
        aws_aim_at_other_vendor(origin);
    }
}

/* A variable would outrank the region of the sandbox's own settings. */
static bool aws_config_has_region(void)
{
    const char *named = getenv("AWS_CONFIG_FILE");
    AUTO_FREE char *usual = text_format("%s/.aws/config", getenv("HOME") ?: "");
    AUTO(buf) config = {0};
    struct reader line;

    if (!file_read(named ?: usual, AWS_CONFIG_MAX, &config, IGNORE_ERR))
        return false;
    bool in_default = false;
    for (struct reader rest = buf_reader(&config); reader_field(&rest, '\n', &line);) {
        if (reader_peek(&line) == '[')
            in_default = reader_skip(&line, "[default]");
        else if (in_default && reader_skip(&line, "region"))
            return true;
    }
    return false;
}

static void add_aws_profile(struct buf *config, const char *prefix, const char *name,
                            const json_t *grant)
{
    buf_printf(config, "[%s%s]\n", prefix, name);
    if (grant_is_direct(grant))
        buf_printf(config, "credential_process = \"%s\" aws-credentials %s\n", task_paths()->shim,
                   json_get_string(grant, "id"));
    else
        buf_add_text(config, "aws_access_key_id = " PLACEHOLDER "\n"
                             "aws_secret_access_key = " PLACEHOLDER "\n");
}

bool aws_set_up(const struct tools *tools, struct err *err)
{
    static const char *const outranking[] = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                                             "AWS_SESSION_TOKEN", "AWS_PROFILE"};
    AUTO(buf) config = {0};
    bool any_direct = false;
    AUTO_FREE char *chosen = xstrdup(getenv("AWS_REGION") ?: getenv("AWS_DEFAULT_REGION"));

    aws_set_region(chosen);
    JSON_EACH (i, grant, tools->grants) {
        if (!has_kind(grant, "aws"))
            continue;
        for (size_t n = 0; grant_origin(grant, n); n++)
            aws_aim(grant, n);
        aws_set_region(json_get_string(json_object_get(grant, "params"), "region"));
        if (!config.len)
            add_aws_profile(&config, "", "default", grant);
        add_aws_profile(&config, "profile ", grant_label(tools, i), grant);
        any_direct |= grant_is_direct(grant);
    }
    if (any_direct || !aws_config_has_region())
        aws_set_region(FALLBACK_REGION);
    for (size_t i = 0; i < COUNT(outranking); i++)
        (void)unsetenv(outranking[i]);
    if (any_direct) {
        env_set("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
        return env_set_file(tools, "AWS_CONFIG_FILE", "aws-config", &config, err);
    }
    /* Also without an aws grant, since one may be added while the command runs. */
    env_set("AWS_ACCESS_KEY_ID", PLACEHOLDER);
    env_set("AWS_SECRET_ACCESS_KEY", PLACEHOLDER);
    return true;
}

static json_t *kube_cluster(const struct tools *tools, const json_t *grant)
{
    if (grant_bypasses_proxy(tools, grant))
        return json_pack("{s:s}", "server", grant_origin(grant, 0));
    return json_pack("{s:s, s:s, s:o}", "server", grant_origin(grant, 0), "proxy-url", tools->proxy,
                     "certificate-authority", json_text(task_paths()->ca));
}

static json_t *kube_user(const json_t *grant)
{
    if (!grant_is_direct(grant))
        return json_pack("{s:s}", "token", PLACEHOLDER);
    return json_pack("{s:{s:s, s:s, s:o, s:[s, s]}}", "exec", "apiVersion",
                     "client.authentication.k8s.io/v1", "interactiveMode", "Never", "command",
                     json_text(task_paths()->shim), "args", "kube-credential",
                     json_get_string(grant, "id"));
}

/* Takes `value`. */
static void kube_add(json_t *config, const char *list, const char *name, const char *key,
                     json_t *value)
{
    json_array_append_new(json_object_get(config, list),
                          json_pack("{s:s, s:o}", "name", name, key, value));
}

static void kube_add_context(const struct tools *tools, size_t index, json_t *config)
{
    const json_t *grant = json_array_get(tools->grants, index);
    const char *name = grant_label(tools, index);
    const char *namespace = json_get_string(json_object_get(grant, "params"), "namespace");

    if (!json_object_get(config, "current-context"))
        json_object_set_new(config, "current-context", json_string(name));
    kube_add(config, "clusters", name, "cluster", kube_cluster(tools, grant));
    kube_add(config, "users", name, "user", kube_user(grant));
    kube_add(config, "contexts", name, "context",
             json_pack("{s:s, s:s, s:s*}", "cluster", name, "user", name, "namespace", namespace));
}

bool kube_set_up(const struct tools *tools, struct err *err)
{
    json_auto_t *config = json_pack("{s:s, s:s, s:[], s:[], s:[]}", "apiVersion", "v1", "kind",
                                    "Config", "clusters", "users", "contexts");
    AUTO(buf) text = {0};

    JSON_EACH (i, grant, tools->grants)
        if (has_kind(grant, "kubernetes") && grant_origin(grant, 0))
            kube_add_context(tools, i, config);
    if (!json_object_get(config, "current-context"))
        return true;
    buf_add_json(&text, config);
    return env_set_file(tools, "KUBECONFIG", "kubeconfig", &text, err);
}
