#include "tests/unit/gateway/support.h"

#include "broker/gateway/body/frame_filter.h"
#include "broker/gateway/body/inflate_filter.h"
#include "broker/gateway/body/mask_filter.h"

#include <sys/param.h>

bool gated(const char *method, const char *target, const char *headers,
           struct client_request *request, struct err *err)
{
    struct reader lines = reader_of_text(headers), line, name;

    headers_set(&request->headers, "Host", "forge.test");
    while (reader_field(&lines, '\n', &line) && reader_until(&line, ": ", &name))
        headers_add(&request->headers, name, line);
    return gate_check(&(struct request_line){method, target, "HTTP/1.1", "https://forge.test"},
                      request, err);
}

void add_reply_filters(struct body *body, enum coding coding, const struct mask *mask)
{
    if (coding == CODING_ZLIB)
        body_add_inflate(body);
    if (coding == CODING_WEBSOCKET)
        body_add_frame_mask(body, mask);
    else
        body_add_mask(body, mask);
}

static bool drain(struct body *body, struct buf *out, struct err *err)
{
    struct reader ready;

    do {
        if (!body_read(body, &ready)) {
            *err = *body->failure;
            return false;
        }
        size_t len = ready.left ? 1 + pick(ready.left) : 0;
        buf_add(out, ready.at, len);
        body_consume(body, len);
    } while (ready.left);
    return true;
}

bool filtered(enum coding coding, const struct mask *mask, struct reader wire, size_t piece_max,
              struct buf *out, struct err *err)
{
    AUTO(body) body = {0};
    struct reader piece;

    add_reply_filters(&body, coding, mask);

    while (wire.left && reader_take(&wire, 1 + pick(MIN(wire.left, piece_max)), &piece)) {
        body_feed(&body, piece);
        if (!drain(&body, out, err))
            return false;
    }
    body_end(&body);
    if (!drain(&body, out, err))
        return false;
    assert_int_equal(body.state, BODY_COMPLETE);
    return true;
}

size_t pick(size_t below)
{
    static uint64_t state = 1;

    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (size_t)(state >> 33) % below;
}
