#include "broker/gateway/body/member_filter.h"

#include "base/text.h"

enum member_state { SEEKING_NAME, BEFORE_COLON, BEFORE_VALUE, IN_HIDDEN_VALUE, AFTER_BACKSLASH };

struct member_filter {
    struct body_filter filter;
    char *quoted; /* the name between its quotes */
    size_t matched;
    enum member_state state;
};

/* Runs in every state, so that no text before a name can keep it from being seen. */
static bool completes_name(struct member_filter *member, char c)
{
    member->matched = member->quoted[member->matched] == c ? member->matched + 1 : c == '"';
    if (member->quoted[member->matched])
        return false;
    member->matched = 1;
    return true;
}

static enum member_state next_state(enum member_state state, char c)
{
    bool space = c == ' ' || c == '\t' || c == '\r' || c == '\n';

    switch (state) {
    case BEFORE_COLON:
        return space ? state : c == ':' ? BEFORE_VALUE : SEEKING_NAME;
    case BEFORE_VALUE:
        return space ? state : c == '"' ? IN_HIDDEN_VALUE : SEEKING_NAME;
    case IN_HIDDEN_VALUE:
        return c == '"' ? SEEKING_NAME : c == '\\' ? AFTER_BACKSLASH : state;
    case AFTER_BACKSLASH:
        return IN_HIDDEN_VALUE;
    default:
        return state;
    }
}

static enum filter_step feed(struct body_filter *filter, struct reader *in, struct buf *out,
                             UNUSED struct err *err)
{
    struct member_filter *member = OWNER(filter, member_filter, filter);
    size_t start = out->len;

    buf_add(out, in->at, in->left);
    in->left = 0;
    for (size_t i = start; i < out->len; i++) {
        const char c = out->data[i];
        const enum member_state next = next_state(member->state, c);

        if (member->state >= IN_HIDDEN_VALUE && next >= IN_HIDDEN_VALUE)
            out->data[i] = '*';
        member->state = completes_name(member, c) ? BEFORE_COLON : next;
    }
    return FILTER_OK;
}

static void drop(struct body_filter *filter)
{
    free(OWNER(filter, member_filter, filter)->quoted);
}

void body_add_member_mask(struct body *body, const char *name)
{
    static const struct filter_type type = {.feed = feed, .drop = drop};
    struct member_filter *member = NEW(member_filter);

    member->quoted = text_format("\"%s\"", name);
    body_add_filter(body, &member->filter, &type);
}
