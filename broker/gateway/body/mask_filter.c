#include "broker/gateway/body/mask_filter.h"

struct mask_filter {
    struct body_filter filter;
    const struct mask *mask;
    struct mask_stream stream;
};

static enum filter_step feed(struct body_filter *filter, struct reader *in, struct buf *out,
                             UNUSED struct err *err)
{
    struct mask_filter *masker = OWNER(filter, mask_filter, filter);

    mask_stream_feed(&masker->stream, masker->mask, *in, out);
    in->left = 0;
    return FILTER_OK;
}

static enum filter_step end(struct body_filter *filter, struct buf *out, UNUSED struct err *err)
{
    mask_stream_end(&OWNER(filter, mask_filter, filter)->stream, out);
    return FILTER_OK;
}

static void drop(struct body_filter *filter)
{
    mask_stream_drop(&OWNER(filter, mask_filter, filter)->stream);
}

void body_add_mask(struct body *body, const struct mask *mask)
{
    static const struct filter_type type = {.feed = feed, .end = end, .drop = drop};
    struct mask_filter *masker = NEW(mask_filter);

    masker->mask = mask;
    body_add_filter(body, &masker->filter, &type);
}

static enum filter_step guard(struct body_filter *filter, struct reader *in, struct buf *out,
                              struct err *err)
{
    if (mask_reach(OWNER(filter, mask_filter, filter)->mask) > 0) {
        err_set(err, ERR_UPSTREAM, "send the request again",
                "a secret for this origin was added, and the compressed reply cannot be searched "
                "for it");
        return FILTER_FAILED;
    }
    buf_add(out, in->at, in->left);
    in->left = 0;
    return FILTER_OK;
}

void body_add_mask_guard(struct body *body, const struct mask *mask)
{
    static const struct filter_type type = {.feed = guard};
    struct mask_filter *masker = NEW(mask_filter);

    masker->mask = mask;
    body_add_filter(body, &masker->filter, &type);
}
