#include "shim/tools_cloud.h"

#include "base/json.h"
#include "base/text.h"
#include "shim/own_task.h"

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

/* The tools must aim at the origin that the grant names: its region, or another vendor's S3. */
static void aws_aim(const json_t *grant, size_t route)
{
    const char *origin = grant_origin(grant, route);
    struct reader host = origin_host(origin);

    if (!reader_chop(&host, ".amazonaws.com") && !reader_chop(&host, ".amazonaws.com.cn")) {
        if (grant_route_is(grant, route, "s3") && !strchr(origin, '*') &&
            !getenv("AWS_ENDPOINT_URL") && !getenv("AWS_ENDPOINT_URL_S3"))
            env_set("AWS_ENDPOINT_URL_S3", origin);
        return;
    }
    struct reader region = region_of(host);
    if (!region.left || getenv("AWS_REGION") || getenv("AWS_DEFAULT_REGION"))
        return;
    AUTO_FREE char *name = xstrndup((const char *)region.at, region.left);
    env_set("AWS_REGION", name);
    env_set("AWS_DEFAULT_REGION", name);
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

    JSON_EACH (i, grant, tools->grants) {
        if (!has_kind(grant, "aws"))
            continue;
        for (size_t n = 0; grant_origin(grant, n); n++)
            aws_aim(grant, n);
        if (!config.len)
            add_aws_profile(&config, "", "default", grant);
        add_aws_profile(&config, "profile ", grant_label(tools, i), grant);
        any_direct |= grant_is_direct(grant);
    }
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
