/* What `chit secret add` reads. The first line picks the kind, the second is a setting's value. */
#include "broker/providers/input.h"
#include "broker/providers/jwt.h"
#include "broker/providers/rest.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct {
    const struct provider *provider;
    const char *setting, *required;
} kinds[] = {
    {&provider_static, "header", "username"},
    {&provider_github_app, "api_url", "app_id"},
    {&provider_gitlab, "api_url"},
    {&provider_gitea, "api_url", "username"},
    {&provider_gcp, "impersonate"},
    {&provider_oauth2, "token_url", "client_id"},
    {&provider_kubernetes, "api_url"},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *origins = json_pack("[s]", "https://x.test");
    json_auto_t *settings = json_object();
    json_auto_t *material = NULL;
    struct reader in = reader_of(data, size), kind, value;
    AUTO(buf) redacted = {0};
    struct err err;

    if (!reader_until(&in, "\n", &kind) || !reader_until(&in, "\n", &value) || kind.left == 0)
        return 0;
    size_t pick = (size_t)reader_peek(&kind) % COUNT(kinds);
    if (value.left)
        json_object_set_new(settings, kinds[pick].setting, json_bytes(value));
    if (kinds[pick].required)
        json_object_set_new(settings, kinds[pick].required, json_string("x"));
    if (!kinds[pick].provider->parse(in, origins, settings, &material, &err))
        return 0;
    const char *token = json_get_string(material, "token");
    if (!token)
        return 0;
    json_auto_t *secret = json_pack("{s:O}", "material", material);
    json_decref(jwt_claims(token));
    rest_redact(&redacted, token, secret);
    if (!token[0] || strpbrk(token, "\r\n") ||
        (!strstr("[redacted]", token) && strstr(buf_text(&redacted), token)))
        abort();
    return 0;
}
