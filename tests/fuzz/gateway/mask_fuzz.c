/* The input is a digit for the coding, a digit for the size of the pieces, and a body. */
#include "broker/gateway/body/frame_filter.h"
#include "broker/gateway/body/inflate_filter.h"
#include "broker/gateway/body/mask_filter.h"
#include "broker/gateway/http/reply.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { OUTPUT_MAX = 1 << 20 };

static const char *const secrets[] = {"abaabac", "sk-live/0123456789"};
static const char *const spellings[] = {"abaabac",
                                        "sk-live/0123456789",
                                        "sk-live\\/0123456789",
                                        "sk-live%2f0123456789",
                                        "sk-live&#x2F;0123456789",
                                        "c2stbGl2ZS8wMTIzNDU2Nzg5"};

static bool drain(struct body *body, struct buf *out)
{
    struct reader ready;

    do {
        if (out->len > OUTPUT_MAX || !body_read(body, &ready))
            return false;
        buf_add(out, ready.at, ready.left);
        body_consume(body, ready.left);
    } while (ready.left);
    return true;
}

static void check_text(struct reader text)
{
    for (size_t i = 0; i < COUNT(spellings); i++)
        if (memmem(text.at, text.left, spellings[i], strlen(spellings[i])))
            abort();
}

/* Joins the fragments as a client would. */
static void check_messages(struct reader frames)
{
    AUTO(buf) message = {0};
    struct reader payload;
    uint8_t first, byte;

    while (reader_byte(&frames, &first) && reader_byte(&frames, &byte)) {
        int more = byte == 127 ? 8 : byte == 126 ? 2 : 0;
        size_t len = more ? 0 : byte;

        while (more-- && reader_byte(&frames, &byte))
            len = len << 8 | byte;
        if (!reader_take(&frames, len, &payload))
            abort();
        check_text(payload);
        if (first & 0x08)
            continue;
        buf_add(&message, payload.at, payload.left);
        check_text(reader_of(message.data, message.len));
        if (first & 0x80)
            buf_truncate(&message, 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = reader_of(data, size), piece;
    AUTO(mask) mask = {0};
    AUTO(buf) out = {0};
    uint8_t coding, step;

    if (!reader_byte(&in, &coding) || !reader_byte(&in, &step))
        return 0;
    for (size_t i = 0; i < COUNT(secrets); i++)
        mask_add(&mask, secrets[i]);
    AUTO(body) body = {0};
    coding %= 3;
    if (coding == CODING_ZLIB)
        body_add_inflate(&body);
    if (coding == CODING_WEBSOCKET)
        body_add_frame_mask(&body, &mask);
    else
        body_add_mask(&body, &mask);
    size_t len = in.left, piece_len = (size_t)1 << (step % 16);
    bool ok = true;
    while (ok && in.left && reader_take(&in, MIN(in.left, piece_len), &piece)) {
        body_feed(&body, piece);
        ok = drain(&body, &out);
    }
    body_end(&body);
    if (ok && drain(&body, &out) && body.state != BODY_COMPLETE)
        abort();
    if (coding == CODING_IDENTITY && ok && out.len != len)
        abort();
    if (coding == CODING_WEBSOCKET)
        check_messages(reader_of(out.data, out.len));
    else
        check_text(reader_of(out.data, out.len));
    return 0;
}
