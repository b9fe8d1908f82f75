#include "broker/gateway/filter.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

enum { INFLATE_STEP = 32 << 10, ZLIB_OR_GZIP = MAX_WBITS + 32 };

void filter_drop(struct filter *filter)
{
    if (filter->zlib)
        (void)inflateEnd(filter->zlib);
    free(filter->zlib);
    buf_drop(&filter->coded);
    buf_drop(&filter->text);
    buf_drop(&filter->frames.held);
    *filter = (struct filter){0};
}

bool filter_is_full(const struct filter *filter)
{
    return filter->released >= WINDOW || filter->coded.len >= WINDOW;
}

void filter_cut(struct filter *filter, uint64_t skip, uint64_t keep)
{
    filter->cuts = true;
    filter->skip = skip;
    filter->keep = keep;
}

/* Releases the next `len` bytes of the text, less those that are cut. */
static void let_go(struct filter *filter, size_t len)
{
    if (!filter->cuts || len == 0) {
        filter->released += len;
        return;
    }
    char *next = filter->text.data + filter->released;
    size_t held = filter->text.len - filter->released - len;
    size_t skip = MIN(len, filter->skip), keep = MIN(len - skip, filter->keep);

    memmove(next, next + skip, keep);
    memmove(next + keep, next + len, held);
    filter->skip -= skip;
    filter->keep -= keep;
    filter->released += keep;
    buf_truncate(&filter->text, filter->released + held);
}

/* Masks the new text, and releases all of it but a partial match at its end. */
static void release(struct filter *filter)
{
    char *fresh = filter->text.data + filter->released;
    size_t len = filter->text.len - filter->released;
    mask_apply(filter->mask, fresh, len);
    let_go(filter, len - mask_partial(filter->mask, reader_of(fresh, len)));
}

void filter_feed(struct filter *filter, struct reader bytes)
{
    buf_add(filter->coding == CODING_IDENTITY ? &filter->text : &filter->coded, bytes.at,
            bytes.left);
    if (filter->coding == CODING_IDENTITY && !filter->text.failed)
        release(filter);
}

void filter_end(struct filter *filter)
{
    filter->input_ended = true;
}

static bool damaged(struct err *err)
{
    return err_set(err, ERR_UPSTREAM, "try again, with Accept-Encoding: identity",
                   "the compressed reply is damaged or cut short");
}

static bool start_stream(struct filter *filter)
{
    if (filter->zlib)
        return inflateReset(filter->zlib) == Z_OK; /* gzip may have several members */
    AUTO_FREE z_stream *zlib = calloc(1, sizeof *zlib);
    if (!zlib || inflateInit2(zlib, ZLIB_OR_GZIP) != Z_OK)
        return false;
    filter->zlib = MOVE(zlib);
    return true;
}

static bool inflate_step(struct filter *filter, struct err *err)
{
    char *room = buf_reserve(&filter->text, INFLATE_STEP);

    if (!room || (!filter->mid_stream && !start_stream(filter)))
        return err_no_memory(err);
    z_stream *zlib = filter->zlib;
    zlib->next_in = (Bytef *)filter->coded.data + filter->coded_at;
    zlib->avail_in = (uInt)(filter->coded.len - filter->coded_at);
    zlib->next_out = (Bytef *)room;
    zlib->avail_out = INFLATE_STEP;
    int status = inflate(zlib, Z_SYNC_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
        return status == Z_MEM_ERROR ? err_no_memory(err) : damaged(err);
    filter->mid_stream = status != Z_STREAM_END;
    filter->more_output = filter->mid_stream && zlib->avail_out == 0;
    filter->coded_at = filter->coded.len - zlib->avail_in;
    buf_grew(&filter->text, INFLATE_STEP - zlib->avail_out);
    release(filter);
    return true;
}

static bool has_input(const struct filter *filter)
{
    return filter->coded_at < filter->coded.len || filter->more_output;
}

static bool decode_zlib(struct filter *filter, struct err *err)
{
    while (has_input(filter) && filter->released < INFLATE_STEP)
        if (!inflate_step(filter, err))
            return false;
    if (has_input(filter))
        return true;
    buf_truncate(&filter->coded, 0);
    filter->coded_at = 0;
    /* What came before the cut is delivered first. */
    return !filter->input_ended || !filter->mid_stream || filter->released > 0 || damaged(err);
}

static bool decode_frames(struct filter *filter, struct err *err)
{
    struct reader in = reader_of(filter->coded.data, filter->coded.len);

    if (!frames_mask(&filter->frames, filter->mask, &in, &filter->text, err))
        return false;
    buf_consume(&filter->coded, filter->coded.len - in.left);
    filter->released = filter->text.len;
    return true;
}

bool filter_read(struct filter *filter, struct reader *ready, struct err *err)
{
    if (!buf_check(&filter->coded, err) || !buf_check(&filter->text, err))
        return false;
    if (filter->coding == CODING_ZLIB && !decode_zlib(filter, err))
        return false;
    if (filter->coding == CODING_WEBSOCKET && !decode_frames(filter, err))
        return false;
    if (filter->input_ended && !filter->mid_stream &&
        (filter->coding != CODING_ZLIB || !has_input(filter))) {
        let_go(filter, filter->text.len - filter->released);
        filter->complete = true;
    }
    *ready = reader_of(buf_text(&filter->text) + filter->taken, filter->released - filter->taken);
    return true;
}

void filter_consume(struct filter *filter, size_t len)
{
    filter->taken += len;
    if (filter->taken < filter->released)
        return;
    buf_consume(&filter->text, filter->taken);
    filter->taken = filter->released = 0;
}
