/* Every kind's reading of a bound template's rules and `mint`. */
#include "broker/providers/provider.h"

#include "base/json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct provider *const providers[] = {
        &provider_github_app, &provider_gitlab, &provider_gitea,
        &provider_gcp,        &provider_oauth2, &provider_kubernetes,
    };
    json_auto_t *settings = json_pack("{s:s}", "api_url", "https://x.test/api");
    const struct secret secret = {.settings = settings};
    json_auto_t *bound = NULL;
    struct err err;

    if (!json_parse(reader_of(data, size), &bound, &err))
        return 0;
    for (size_t i = 0; i < COUNT(providers); i++)
        (void)providers[i]->check(&secret, bound, &err);
    return 0;
}
