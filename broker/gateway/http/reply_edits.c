#include "broker/gateway/http/reply_edits.h"

#include "base/text.h"
#include "broker/gateway/body/member_filter.h"

#include <strings.h>

enum { PARTIAL = 206 };

void reply_edits_prepare(const struct permit *permit, struct client_request *request)
{
    request->reply_is_read |= permit->replies.hide.count || permit->replies.ids_of;
    if (permit->replies.hide.count)
        headers_remove(&request->headers, "Range");
}

static bool names_a_page(struct reader parameters)
{
    struct reader before;

    if (!reader_until(&parameters, "rel=", &before))
        return false;
    reader_skip(&parameters, "\"");
    struct reader word = reader_span(&parameters, "abcdefghijklmnopqrstuvwxyz");
    return reader_is(word, "next") || reader_is(word, "prev") || reader_is(word, "first") ||
           reader_is(word, "last");
}

/* A server may name later pages under another path, such as one with a numeric id, which no rule
 * could tell from that of another repository. With the request's own path the same rule judges
 * them, so this opens nothing. */
static void add_links(const struct client_request *request, struct reader in, struct buf *out)
{
    struct reader before, url, path;

    while (reader_until(&in, "<", &before)) {
        buf_printf(out, "%.*s<", (int)before.left, before.at);
        if (!reader_until(&in, ">", &url))
            break;
        struct reader query = url, rest = in, parameters = in;

        (void)!reader_until(&rest, "<", &parameters);
        if (names_a_page(parameters) && reader_skip(&query, request->origin.data) &&
            reader_skip(&query, "/") && reader_until(&query, "?", &path))
            buf_printf(out, "%s%s?%.*s>", request->origin.data, request->path.data, (int)query.left,
                       query.at);
        else
            buf_printf(out, "%.*s>", (int)url.left, url.at);
    }
    buf_add(out, in.at, in.left);
}

static void keep_links_on_path(const struct client_request *request, struct headers *headers)
{
    AUTO(buf) links = {0};

    for (size_t i = 0; i < headers->count; i++) {
        if (strcasecmp(headers->at[i].name, "Link") != 0)
            continue;
        buf_add_text(&links, links.len ? ", " : "");
        add_links(request, reader_of_text(headers->at[i].value), &links);
    }
    if (links.len)
        headers_set(headers, "Link", links.data);
}

bool reply_edits_apply(const struct permit *permit, const struct client_request *request,
                       struct reply *reply, struct body *body, struct err *err)
{
    const char *coding = headers_get(&reply->headers, "Content-Encoding");

    if (permit->replies.own_links)
        keep_links_on_path(request, &reply->headers);
    if (permit->replies.hide.count == 0 || reply->bodiless)
        return true;
    if (reply->status == PARTIAL || reply->coding == CODING_WEBSOCKET ||
        (coding && strcasecmp(coding, "identity") != 0))
        return err_set(err, ERR_UPSTREAM, "ask for the whole reply, without compression",
                       "the reply is in a form in which chit cannot hide %s",
                       permit->replies.hide.at[0]);
    for (size_t i = 0; i < permit->replies.hide.count; i++)
        body_add_member_mask(body, permit->replies.hide.at[i]);
    return true;
}
