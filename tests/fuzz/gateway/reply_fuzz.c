/* The input is the head of a reply, and then the body of an LFS batch. */
#include "broker/gateway/http/follow.h"
#include "broker/gateway/http/reply.h"
#include "broker/gateway/protocols/lfs.h"

#include <stdlib.h>
#include <string.h>

static void check_head(const struct headers *headers)
{
    for (size_t i = 0; i < headers->count; i++)
        if (strstr(headers->at[i].name, "secret") || strstr(headers->at[i].value, "secret") ||
            strpbrk(headers->at[i].value, "\r\n"))
            abort();
    if (headers_get(headers, "Set-Cookie") || headers_get(headers, "Content-Length"))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct client_request request = {.method = "GET", .host = "a.test"};
    json_auto_t *origins = json_pack("[s]", "https://*.test");
    struct follow_source follower = {"g-1", "l-1", origins, "https://a.test/", 0};
    struct reader in = reader_of(data, size), line;
    AUTO(mask) mask = {0};
    AUTO(buf) body = {0};
    struct reply reply = {0};
    struct err err;

    mask_add(&mask, "secret");
    while (!reply.complete && reader_until(&in, "\n", &line) &&
           reply_add_line(&reply, reader_of(line.at, line.left + 1), &mask, &err))
        ;
    if (reply.complete && reply_settle(&reply, &request, &protocol_http, &err)) {
        const char *location = headers_get(&reply.headers, "Location");

        check_head(&reply.headers);
        if (location)
            (void)follow_url(&follower, "GET", location);
        buf_add(&body, in.at, in.left);
        if (lfs_edit_batch(&request, &body, &follower, &err) && body.len == 0)
            abort();
    }
    headers_drop(&reply.headers);
    if (follow_expire(FOLLOW_LIFE))
        abort();
    return 0;
}
