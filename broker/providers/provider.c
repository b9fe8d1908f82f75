#include "broker/providers/provider.h"

#include "base/json.h"
#include "base/text.h"

static const struct provider *const providers[] = {
    &provider_static, &provider_aws, &provider_github_app, &provider_gitlab,
    &provider_gitea,  &provider_gcp, &provider_oauth2,     &provider_kubernetes,
};

const struct provider *provider_find(const char *kind, struct err *err)
{
    AUTO(buf) kinds = {0};

    for (size_t i = 0; i < COUNT(providers); i++)
        if (text_equal(providers[i]->kind, kind))
            return providers[i];
    for (size_t i = 0; i < COUNT(providers); i++)
        buf_printf(&kinds, "%s%s", i ? ", " : "the kinds are ", providers[i]->kind);
    err_set(err, ERR_MALFORMED, buf_text(&kinds), "unknown secret kind \"%s\"", kind ? kind : "");
    return NULL;
}

bool provider_check_rotation(const struct provider *provider, const json_t *old_settings,
                             const json_t *new_settings, struct err *err)
{
    for (const char *const *key = provider->fixed_settings; key && *key; key++) {
        const char *old = json_get_string(old_settings, *key);

        if (old && !text_equal(old, json_get_string(new_settings, *key)))
            return err_set(err, ERR_CONFLICT, "add a new secret with that setting instead",
                           "a rotation cannot change %s: what was minted there could no longer "
                           "be revoked",
                           *key);
    }
    return true;
}
