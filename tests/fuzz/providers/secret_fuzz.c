/* What `chit secret add` reads. The first line picks the kind, the second is a setting's value. */
#include "broker/providers/input.h"
#include "broker/providers/jwt.h"
#include "broker/providers/rest.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct {
    const char *name, *setting, *required;
} kinds[] = {
    {"static", "header", "username"},
    {"github-app", "api_url", "app_id"},
    {"gitlab", "api_url"},
    {"gitea", "api_url", "username"},
    {"gcp", "impersonate"},
    {"oauth2", "token_url", "client_id"},
    {"kubernetes", "api_url"},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = reader_of(data, size), kind, value;
    AUTO(buf) redacted = {0};
    struct err err;

    if (!reader_until(&in, "\n", &kind) || !reader_until(&in, "\n", &value) || kind.left == 0)
        return 0;
    size_t pick = (size_t)reader_peek(&kind) % COUNT(kinds);
    AUTO(secret) *secret = secret_new("s", kinds[pick].name, 1);

    secret_add_origin(secret, "https://x.test");
    if (value.left)
        json_object_set_new(secret->settings, kinds[pick].setting, json_bytes(value));
    if (kinds[pick].required)
        json_object_set_new(secret->settings, kinds[pick].required, json_string("x"));
    if (!secret_set_value(secret, in, &err))
        return 0;
    const char *token = secret_material(secret, "token");
    if (!token)
        return 0;
    json_decref(jwt_claims(token));
    rest_redact(&redacted, token, secret);
    if (!token[0] || strpbrk(token, "\r\n") ||
        (!strstr("[redacted]", token) && strstr(buf_text(&redacted), token)))
        abort();
    return 0;
}
