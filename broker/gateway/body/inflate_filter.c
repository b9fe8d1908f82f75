#include "broker/gateway/body/inflate_filter.h"

#define ZLIB_CONST
#include <zlib.h>

enum { INFLATE_STEP = 32 << 10, ZLIB_OR_GZIP = MAX_WBITS + 32, AT_END_OF_BLOCK = 128 };

struct inflate_filter {
    struct body_filter filter;
    z_stream zlib;
    struct buf step; /* inflated, but not yet passed on */
    bool mid_block;  /* text has come since the end of the last compressed block */
    bool mid_stream; /* a compressed stream has begun and not ended */
};

static enum filter_step damaged(struct err *err)
{
    err_set(err, ERR_UPSTREAM, "try again, with Accept-Encoding: identity",
            "the compressed reply is damaged or cut short");
    return FILTER_FAILED;
}

/* Inflates up to the end of the input, of a block or of the step. */
static enum filter_step inflate_some(struct inflate_filter *inflater, struct reader *in,
                                     struct err *err)
{
    z_stream *zlib = &inflater->zlib;
    size_t space = INFLATE_STEP - inflater->step.len;

    if (!inflater->mid_stream)
        (void)inflateReset(zlib); /* gzip may have several members */
    zlib->next_in = in->at;
    zlib->avail_in = (uInt)in->left;
    zlib->next_out = (Bytef *)buf_reserve(&inflater->step, space);
    zlib->avail_out = (uInt)space;
    int status = inflate(zlib, Z_BLOCK);
    if (status == Z_MEM_ERROR)
        out_of_memory();
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
        return damaged(err);
    bool block_ended = zlib->data_type & AT_END_OF_BLOCK;
    inflater->mid_stream = status != Z_STREAM_END;
    inflater->mid_block = !block_ended && (inflater->mid_block || zlib->avail_out < space);
    *in = reader_of(zlib->next_in, zlib->avail_in);
    buf_grew(&inflater->step, space - zlib->avail_out);
    bool more_output = inflater->mid_stream && (zlib->avail_out == 0 || block_ended);
    return in->left || more_output ? FILTER_AGAIN : FILTER_OK;
}

static void pass_step(struct inflate_filter *inflater, struct buf *out)
{
    buf_add(out, inflater->step.data, inflater->step.len);
    buf_truncate(&inflater->step, 0);
}

/* How much text a packet inflates to would tell how well a credential in it compresses together
 * with the client's own text. So text leaves in whole steps, and where the server has flushed. */
static enum filter_step feed(struct body_filter *filter, struct reader *in, struct buf *out,
                             struct err *err)
{
    struct inflate_filter *inflater = OWNER(filter, inflate_filter, filter);
    enum filter_step step;

    do
        step = inflate_some(inflater, in, err);
    while (step == FILTER_AGAIN && inflater->step.len < INFLATE_STEP);
    if (inflater->step.len == INFLATE_STEP || (step == FILTER_OK && !inflater->mid_block))
        pass_step(inflater, out);
    return step;
}

static enum filter_step end(struct body_filter *filter, struct buf *out, struct err *err)
{
    struct inflate_filter *inflater = OWNER(filter, inflate_filter, filter);

    pass_step(inflater, out);
    return inflater->mid_stream ? damaged(err) : FILTER_OK;
}

static void drop(struct body_filter *filter)
{
    struct inflate_filter *inflater = OWNER(filter, inflate_filter, filter);

    (void)inflateEnd(&inflater->zlib);
    buf_drop(&inflater->step);
}

void body_add_inflate(struct body *body)
{
    static const struct filter_type type = {.feed = feed, .end = end, .drop = drop};
    struct inflate_filter *inflater = NEW(inflate_filter);

    if (inflateInit2(&inflater->zlib, ZLIB_OR_GZIP) != Z_OK)
        out_of_memory();
    body_add_filter(body, &inflater->filter, &type);
}
