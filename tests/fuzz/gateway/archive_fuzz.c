/* The input is a gzip file. What passes is its start, and the secret does not inflate from it. */
#include "broker/gateway/body/archive_filter.h"
#include "broker/gateway/body/inflate_filter.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define SECRET "sk-0123"

/* False if a filter has failed. */
static bool pass(struct body *body, struct reader in, size_t step, struct buf *out)
{
    struct reader piece, ready;

    while (body->state == BODY_OPEN) {
        if (in.left && reader_take(&in, MIN(in.left, step), &piece))
            body_feed(body, piece);
        else
            body_end(body);
        do {
            if (!body_read(body, &ready))
                return false;
            buf_add(out, ready.at, ready.left);
            body_consume(body, ready.left);
        } while (ready.left);
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(mask) mask = {0};
    AUTO(body) searched = {0};
    AUTO(body) inflated = {0};
    AUTO(buf) sent = {0};
    AUTO(buf) text = {0};

    mask_add(&mask, SECRET);
    body_add_archive_search(&searched, &mask);
    bool whole = pass(&searched, reader_of(data, size), size % 50 + 1, &sent);
    if (sent.len > size || (whole && sent.len != size) ||
        memcmp(buf_text(&sent), data, sent.len) != 0)
        abort();
    body_add_inflate(&inflated);
    (void)pass(&inflated, buf_reader(&sent), size, &text);
    if (memmem(buf_text(&text), text.len, SECRET, strlen(SECRET)))
        abort();
    return 0;
}
