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
    static const char *origins[] = {"https://*.test"};
    struct stream stream = {.permit = {.lease = "l-1", .grant = "g-1", .follow = {origins, 1}}};
    struct follow_source source = {&stream.permit, "https://a.test/", 0};
    struct reader in = reader_of(data, size), line;
    struct reply reply = {0};
    struct err err;

    mask_add(&stream.mask, "secret");
    while (!reply.complete && reader_until(&in, "\n", &line) &&
           reply_add_line(&reply, reader_of(line.at, line.left + 1), &stream.mask, &err))
        ;
    if (reply.complete && reply_settle(&reply, &request, &protocol_http, &stream, &err)) {
        const char *location = headers_get(&reply.headers, "Location");

        check_head(&reply.headers);
        follow_open(&source, "GET", &(struct named_url){location}, NULL);
        lfs_edit_reply(&request, &reply, &stream, &source);
        body_feed(&stream.down, in);
        body_end(&stream.down);
        if (body_read(&stream.down, &in) && in.left == 0)
            abort();
    }
    headers_drop(&reply.headers);
    body_drop(&stream.down);
    mask_drop(&stream.mask);
    if (follow_expire(FOLLOW_LIFE))
        abort();
    return 0;
}
