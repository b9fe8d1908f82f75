#include "tests/unit/gateway/support.h"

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

static bool drain(struct filter *filter, struct buf *out, struct err *err)
{
    struct reader ready;

    do {
        if (!filter_read(filter, &ready, err))
            return false;
        size_t len = ready.left ? 1 + pick(ready.left) : 0;
        buf_add(out, ready.at, len);
        filter_consume(filter, len);
    } while (ready.left);
    return buf_check(out, err);
}

bool filtered(enum coding coding, const struct mask *mask, struct reader wire, size_t piece_max,
              struct buf *out, struct err *err)
{
    AUTO(filter) filter = {.mask = mask, .coding = coding};
    struct reader piece;

    while (wire.left && reader_take(&wire, 1 + pick(MIN(wire.left, piece_max)), &piece)) {
        filter_feed(&filter, piece);
        if (!drain(&filter, out, err))
            return false;
    }
    filter_end(&filter);
    if (!drain(&filter, out, err))
        return false;
    assert_true(filter.complete);
    return true;
}

size_t pick(size_t below)
{
    static uint64_t state = 1;

    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (size_t)(state >> 33) % below;
}
