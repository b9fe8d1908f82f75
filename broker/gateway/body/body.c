#include "broker/gateway/body/body.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

enum { INFLATE_STEP = 32 << 10, ZLIB_OR_GZIP = MAX_WBITS + 32, AT_END_OF_BLOCK = 128 };

void filter_drop(struct filter *filter)
{
    if (filter->zlib)
        (void)inflateEnd(filter->zlib);
    free(filter->zlib);
    buf_drop(&filter->coded);
    buf_drop(&filter->text);
    buf_drop(&filter->step);
    mask_stream_drop(&filter->stream);
    frames_drop(&filter->frames);
    *filter = (struct filter){0};
}

bool filter_is_full(const struct filter *filter)
{
    /* What follows a range takes no room, and the client's last byte waits for its end. */
    bool only_drops = filter->cuts && filter->keep == 0;

    return (filter->text.len >= WINDOW && !only_drops) || filter->coded.len >= WINDOW;
}

void filter_cut(struct filter *filter, uint64_t skip, uint64_t keep)
{
    filter->cuts = true;
    filter->skip = skip;
    filter->keep = keep;
}

/* Takes out what is cut of the text from `start` on. */
static void trim(struct filter *filter, size_t start)
{
    size_t len = filter->text.len - start;

    if (!filter->cuts || len == 0)
        return;
    size_t skip = MIN(len, filter->skip), keep = MIN(len - skip, filter->keep);
    memmove(filter->text.data + start, filter->text.data + start + skip, keep);
    buf_truncate(&filter->text, start + keep);
    filter->skip -= skip;
    filter->keep -= keep;
}

static void release(struct filter *filter, struct reader bytes)
{
    size_t start = filter->text.len;

    mask_stream_feed(&filter->stream, filter->mask, bytes, &filter->text);
    trim(filter, start);
}

static void release_rest(struct filter *filter)
{
    size_t start = filter->text.len;

    mask_stream_end(&filter->stream, &filter->text);
    trim(filter, start);
}

void filter_feed(struct filter *filter, struct reader bytes)
{
    if (filter->coding == CODING_IDENTITY)
        release(filter, bytes);
    else
        buf_add(&filter->coded, bytes.at, bytes.left);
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

static bool has_input(const struct filter *filter)
{
    return filter->coded_at < filter->coded.len || filter->more_output;
}

/* Inflates up to the end of the input, of a block or of the step. */
static bool inflate_some(struct filter *filter, struct err *err)
{
    size_t space = INFLATE_STEP - filter->step.len;
    char *room = buf_reserve(&filter->step, space);

    if (!room || (!filter->mid_stream && !start_stream(filter)))
        return err_no_memory(err);
    z_stream *zlib = filter->zlib;
    zlib->next_in = (Bytef *)filter->coded.data + filter->coded_at;
    zlib->avail_in = (uInt)(filter->coded.len - filter->coded_at);
    zlib->next_out = (Bytef *)room;
    zlib->avail_out = (uInt)space;
    int status = inflate(zlib, Z_BLOCK);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
        return status == Z_MEM_ERROR ? err_no_memory(err) : damaged(err);
    bool block_ended = zlib->data_type & AT_END_OF_BLOCK;
    filter->mid_stream = status != Z_STREAM_END;
    filter->mid_block = !block_ended && (filter->mid_block || zlib->avail_out < space);
    filter->more_output = filter->mid_stream && (zlib->avail_out == 0 || block_ended);
    filter->coded_at = filter->coded.len - zlib->avail_in;
    buf_grew(&filter->step, space - zlib->avail_out);
    return true;
}

/* How much text a packet inflates to would tell how well a credential in it compresses together
 * with the client's own text. So text leaves in whole steps, and where the server has flushed. */
static bool step_is_ready(const struct filter *filter)
{
    return filter->step.len == INFLATE_STEP ||
           (!has_input(filter) && (!filter->mid_block || filter->input_ended));
}

static bool decode_zlib(struct filter *filter, struct err *err)
{
    while (filter->text.len == 0 && !filter->text.failed) {
        if (has_input(filter) && !inflate_some(filter, err))
            return false;
        if (step_is_ready(filter)) {
            release(filter, reader_of(filter->step.data, filter->step.len));
            buf_truncate(&filter->step, 0);
        }
        if (!has_input(filter))
            break;
    }
    if (!buf_check(&filter->text, err))
        return false;
    if (has_input(filter))
        return true;
    buf_truncate(&filter->coded, 0);
    filter->coded_at = 0;
    /* What came before the cut is delivered first. */
    return !filter->input_ended || !filter->mid_stream || filter->text.len > 0 || damaged(err);
}

static bool decode_frames(struct filter *filter, struct err *err)
{
    struct reader in = reader_of(filter->coded.data, filter->coded.len);

    if (!frames_mask(&filter->frames, filter->mask, &in, &filter->text, err))
        return false;
    buf_consume(&filter->coded, filter->coded.len - in.left);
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
        release_rest(filter);
        filter->complete = true;
    }
    *ready = reader_of(buf_text(&filter->text) + filter->taken, filter->text.len - filter->taken);
    return buf_check(&filter->text, err);
}

void filter_consume(struct filter *filter, size_t len)
{
    filter->taken += len;
    if (filter->taken < filter->text.len)
        return;
    buf_truncate(&filter->text, 0);
    filter->taken = 0;
}
