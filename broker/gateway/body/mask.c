#include "broker/gateway/body/mask.h"

#include "broker/gateway/body/mask_search.h"

#include <sodium.h>
#include <sys/param.h>

static const struct fingerprint *prints_of(const struct mask *mask)
{
    return (const struct fingerprint *)(const void *)mask->prints.data;
}

static size_t count_of(const struct mask *mask)
{
    return mask->prints.len / sizeof(struct fingerprint);
}

void mask_drop(struct mask *mask)
{
    buf_drop(&mask->prints);
    *mask = (struct mask){0};
}

void mask_add_other(struct mask *mask, const struct fingerprint *print)
{
    for (size_t i = 0; i < mask->own; i++)
        if (sodium_memcmp(&prints_of(mask)[i], print, sizeof *print) == 0)
            return;
    if (print->len)
        buf_add(&mask->prints, print, sizeof *print);
}

void mask_add(struct mask *mask, const char *secret)
{
    struct fingerprint print = fingerprint_of(secret ? secret : "");

    mask_add_other(mask, &print);
    mask->own = count_of(mask);
}

void mask_forget_others(struct mask *mask)
{
    buf_truncate(&mask->prints, mask->own * sizeof(struct fingerprint));
}

size_t mask_reach(const struct mask *mask)
{
    size_t longest = 0;

    for (size_t i = 0; i < count_of(mask); i++)
        longest = MAX(longest, prints_of(mask)[i].len);
    return longest * MASK_SPELLING_MAX;
}

void mask_apply(const struct mask *mask, char *bytes, size_t len)
{
    AUTO(buf) received = {0};

    buf_add(&received, bytes, len);
    mask_search(prints_of(mask), count_of(mask), reader_of(received.data, len), bytes);
}

void mask_stream_drop(struct mask_stream *stream)
{
    buf_drop(&stream->received);
    buf_drop(&stream->masked);
}

/* The search and the choice of what to hold both go by the text as it came. Stars in it would hide
 * a match that overlaps another. */
void mask_stream_feed(struct mask_stream *stream, const struct mask *mask, struct reader piece,
                      struct buf *out)
{
    struct buf *received = &stream->received, *masked = &stream->masked;
    size_t start = out->len;

    if (piece.left == 0)
        return;
    buf_add(out, masked->data, masked->len);
    buf_add(out, piece.at, piece.left);
    buf_add(received, piece.at, piece.left);
    struct reader text = buf_reader(received);
    mask_search(prints_of(mask), count_of(mask), text, out->data + start);
    size_t held = printable_tail(text, mask_reach(mask));
    buf_consume(received, received->len - held);
    buf_truncate(masked, 0);
    buf_add(masked, out->data + out->len - held, held);
    buf_truncate(out, out->len - held);
}

void mask_stream_end(struct mask_stream *stream, struct buf *out)
{
    if (stream->masked.len)
        buf_add(out, stream->masked.data, stream->masked.len);
    buf_truncate(&stream->received, 0);
    buf_truncate(&stream->masked, 0);
}
