/* A compressed block starts with tables that are made from all of its text. So a block goes to the
 * client only once the whole of its text has come out of the mask unchanged. */
#include "broker/gateway/body/archive_filter.h"

#define ZLIB_CONST
#include <zlib.h>

enum { SEARCH_STEP = 32 << 10, ONLY_GZIP = MAX_WBITS + 16, AT_END_OF_BLOCK = 128 };

/* The end of a block, counted from the start of the body. */
struct block_end {
    uint64_t packed, text;
};

struct archive_filter {
    struct body_filter filter;
    const struct mask *mask;
    z_stream zlib;
    bool mid_stream; /* a gzip member has begun and not ended */
    struct mask_stream search;
    struct buf held; /* compressed bytes, of which the first follows `sent` others */
    struct buf text; /* what the search has not given back yet; it follows `cleared` bytes */
    uint64_t sent, cleared;
    /* The oldest end that is not cleared, and the newest. Those between go with the newest. */
    struct block_end waiting, latest;
};

static enum filter_step damaged(struct err *err)
{
    err_set(err, ERR_UPSTREAM, "try again", "the compressed reply is damaged or cut short");
    return FILTER_FAILED;
}

static bool clear_text(struct archive_filter *archive, const struct buf *masked, struct err *err)
{
    if (masked->len && memcmp(masked->data, archive->text.data, masked->len) != 0)
        return err_set(err, ERR_UPSTREAM,
                       "tell the task's owner, who should rotate that credential",
                       "the gzip file holds a credential, so chit has cut it short");
    buf_consume(&archive->text, masked->len);
    archive->cleared += masked->len;
    return true;
}

static void send_up_to(struct archive_filter *archive, uint64_t packed, struct buf *out)
{
    if (packed <= archive->sent)
        return;
    buf_add(out, archive->held.data, packed - archive->sent);
    buf_consume(&archive->held, packed - archive->sent);
    archive->sent = packed;
}

static void send_cleared(struct archive_filter *archive, struct buf *out)
{
    for (int i = 0; i < 2 && archive->waiting.text <= archive->cleared; i++) {
        send_up_to(archive, archive->waiting.packed, out);
        archive->waiting = archive->latest;
    }
}

/* Inflates up to the end of the input, of a block or of a step. */
static enum filter_step inflate_step(struct archive_filter *archive, struct reader *in,
                                     struct err *err)
{
    z_stream *zlib = &archive->zlib;

    /* Some tars pad the file with zeros. */
    if (!archive->mid_stream && archive->sent + archive->held.len > 0 && reader_peek(in) == 0) {
        for (; reader_peek(in) == 0; (void)!reader_take(in, 1, NULL))
            buf_add_char(&archive->held, '\0');
        return in->left ? FILTER_AGAIN : FILTER_OK;
    }
    if (!archive->mid_stream)
        (void)inflateReset(zlib); /* gzip may have several members */
    zlib->next_in = in->at;
    zlib->avail_in = (uInt)in->left;
    zlib->next_out = (Bytef *)buf_reserve(&archive->text, SEARCH_STEP);
    zlib->avail_out = SEARCH_STEP;
    int status = inflate(zlib, Z_BLOCK);
    if (status == Z_MEM_ERROR)
        out_of_memory();
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
        return damaged(err);
    archive->mid_stream = status != Z_STREAM_END;
    buf_add(&archive->held, in->at, in->left - zlib->avail_in);
    *in = reader_of(zlib->next_in, zlib->avail_in);
    buf_grew(&archive->text, SEARCH_STEP - zlib->avail_out);
    bool block_ended = archive->mid_stream && (zlib->data_type & AT_END_OF_BLOCK);
    /* The last byte that was read may have bits of the next block. The file's header waits for
     * some text, so that a short file can still be refused in words. */
    if (block_ended && archive->cleared + archive->text.len > 0)
        archive->latest = (struct block_end){archive->sent + archive->held.len - 1,
                                             archive->cleared + archive->text.len};
    return in->left || block_ended || (archive->mid_stream && zlib->avail_out == 0) ? FILTER_AGAIN
                                                                                    : FILTER_OK;
}

static enum filter_step feed(struct body_filter *filter, struct reader *in, struct buf *out,
                             struct err *err)
{
    struct archive_filter *archive = OWNER(filter, archive_filter, filter);
    size_t before = archive->text.len;
    enum filter_step step = inflate_step(archive, in, err);
    AUTO(buf) masked = {0};

    if (step == FILTER_FAILED)
        return step;
    mask_stream_feed(&archive->search, archive->mask,
                     reader_of(archive->text.data + before, archive->text.len - before), &masked);
    if (!clear_text(archive, &masked, err))
        return FILTER_FAILED;
    send_cleared(archive, out);
    if (archive->held.len <= ARCHIVE_HELD_MAX)
        return step;
    err_set(err, ERR_UPSTREAM, "have the server send it without Content-Encoding",
            "the gzip file has a block of over %d bytes, which chit cannot search for credentials",
            ARCHIVE_HELD_MAX);
    return FILTER_FAILED;
}

static enum filter_step end(struct body_filter *filter, struct buf *out, struct err *err)
{
    struct archive_filter *archive = OWNER(filter, archive_filter, filter);
    AUTO(buf) masked = {0};

    mask_stream_end(&archive->search, &masked);
    if (!clear_text(archive, &masked, err))
        return FILTER_FAILED;
    if (archive->mid_stream)
        return damaged(err);
    send_up_to(archive, archive->sent + archive->held.len, out);
    return FILTER_OK;
}

static void drop(struct body_filter *filter)
{
    struct archive_filter *archive = OWNER(filter, archive_filter, filter);

    (void)inflateEnd(&archive->zlib);
    mask_stream_drop(&archive->search);
    buf_drop(&archive->held);
    buf_drop(&archive->text);
}

void body_add_archive_search(struct body *body, const struct mask *mask)
{
    static const struct filter_type type = {.feed = feed, .end = end, .drop = drop};
    struct archive_filter *archive = NEW(archive_filter);

    archive->mask = mask;
    if (inflateInit2(&archive->zlib, ONLY_GZIP) != Z_OK)
        out_of_memory();
    body_add_filter(body, &archive->filter, &type);
}
