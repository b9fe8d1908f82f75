/* A search, and the query string that carries one. */
#include "broker/policy/rules/arguments.h"
#include "broker/policy/rules/search_terms.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *never = json_pack("[s]", "repo:");
    json_auto_t *wanted =
        json_pack("{s:{s:[s], s:O}}", "q", "search", "repo:acme/app", "never", never);
    AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);
    AUTO_FREE char *wider = text_format("%s OR secret", text);
    struct decoded_query query = {0};

    if (search_is_confined(text, "repo:acme/app", never) &&
        (!strcasestr(text, "repo:acme/app") || search_is_confined(wider, "repo:acme/app", never)))
        abort();
    query_decode(text, &query);
    (void)arguments_allow(wanted, &query, NULL);
    buf_drop(&query.pairs);
    return 0;
}
