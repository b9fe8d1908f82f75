/* The input is a client's Range, a server's Content-Range and the whole body, with a newline after
 * the first two. An empty Content-Range stands for the range that the gateway asked for. */
#include "broker/gateway/http/range.h"

#include "base/text.h"
#include "broker/gateway/body/mask_filter.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct span {
    uint64_t first, last;
};

static bool take_span(struct reader *in, struct span *out)
{
    return reader_number(in, 10, UINT64_MAX, &out->first) && reader_skip(in, "-") &&
           reader_number(in, 10, UINT64_MAX, &out->last) && out->first <= out->last;
}

/* The Content-Range of a server that follows RFC 9110. */
static char *answer(const char *range, size_t size)
{
    struct reader in = reader_of_text(range);
    struct span span = {.last = UINT64_MAX};
    uint64_t suffix = 0;

    if (reader_skip(&in, "bytes=-") && reader_number(&in, 10, UINT64_MAX, &suffix))
        span.first = size - MIN(size, suffix);
    else if (reader_skip(&in, "bytes="))
        (void)take_span(&in, &span);
    return text_format("bytes %zu-%zu/%zu", (size_t)span.first, (size_t)MIN(span.last, size - 1),
                       size);
}

/* Whether the field is true of a body of this size. */
static bool read_field(const char *field, size_t size, struct span *out)
{
    struct reader in = reader_of_text(field);
    uint64_t stated = 0;

    return reader_skip(&in, "bytes ") && take_span(&in, out) && reader_skip(&in, "/") &&
           reader_number(&in, 10, UINT64_MAX, &stated) && stated == size && out->last < size;
}

/* Whatever was cut, the client gets a piece of the body as it is when masked whole. */
static void check_piece(struct body *down, const struct mask *mask, const struct reply *reply,
                        struct reader body)
{
    AUTO(buf) masked = {0};
    struct reader piece;
    struct span span;

    body_end(down);
    if (!body_read(down, &piece) || (int64_t)piece.left != reply->length)
        abort();
    if (piece.left == 0)
        return;
    buf_add(&masked, body.at, body.left);
    mask_apply(mask, masked.data, masked.len);
    if (!read_field(headers_get(&reply->headers, "Content-Range"), body.left, &span) ||
        span.last - span.first + 1 != piece.left ||
        memcmp(piece.at, masked.data + span.first, piece.left) != 0)
        abort();
}

static void serve(const struct range *range, const struct mask *mask, const char *field,
                  struct reader body, bool as_asked)
{
    AUTO(body) down = {0};
    struct reply reply = {.status = 206, .length = LENGTH_UNKNOWN};
    struct span span;
    struct err err;

    body_add_mask(&down, mask);
    headers_set(&reply.headers, "Content-Range", field);
    bool honest = read_field(field, body.left, &span);
    bool accepted = range_narrow(range, &reply, &down, &err);
    if (honest && as_asked && !accepted)
        abort();
    if (honest && accepted) {
        body_feed(&down, reader_of(body.at + span.first, span.last - span.first + 1));
        check_piece(&down, mask, &reply, body);
    }
    headers_drop(&reply.headers);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = reader_of(data, size), asked, served;
    AUTO(client_request) request = {.method = "GET"};
    AUTO(mask) mask = {0};
    struct range range = {0};

    if (!reader_until(&in, "\n", &asked) || !reader_until(&in, "\n", &served) || in.left == 0)
        return 0;
    mask_add(&mask, "sk-0"); /* short, so that small bodies have margins */
    headers_add(&request.headers, reader_of_text("Range"), asked);
    range_widen(&range, &request, &protocol_http, &mask);
    if (!range.widened)
        return 0;
    AUTO_FREE char *field = served.left ? strndup((const char *)served.at, served.left)
                                        : answer(headers_get(&request.headers, "Range"), in.left);
    if (field)
        serve(&range, &mask, field, in, served.left == 0);
    return 0;
}
