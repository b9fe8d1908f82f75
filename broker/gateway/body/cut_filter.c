#include "broker/gateway/body/cut_filter.h"

#include <sys/param.h>

struct cut_filter {
    struct body_filter filter;
    uint64_t skip, keep; /* what is left of each */
};

static enum filter_step feed(struct body_filter *filter, struct reader *in, struct buf *out,
                             UNUSED struct err *err)
{
    struct cut_filter *cut = OWNER(filter, cut_filter, filter);
    size_t skip = MIN(in->left, cut->skip), keep = MIN(in->left - skip, cut->keep);

    buf_add(out, in->at + skip, keep);
    cut->skip -= skip;
    cut->keep -= keep;
    in->left = 0;
    return FILTER_OK;
}

void body_add_cut(struct body *body, uint64_t skip, uint64_t keep)
{
    static const struct filter_type type = {.feed = feed};
    struct cut_filter *cut = NEW(cut_filter);

    *cut = (struct cut_filter){.skip = skip, .keep = keep};
    body_add_filter(body, &cut->filter, &type);
}
