#include "broker/gateway/protocols/lfs.h"

#include "base/text.h"
#include "broker/gateway/body/mask_filter.h"
#include "broker/gateway/http/follow.h"
#include "broker/gateway/http/reply.h"

#define USE_LFS "use git-lfs, or send what its batch API describes"

enum { EDITED_REPLY_MAX = 4 << 20, EDITED_REPLIES_MAX = 16 << 20 };

struct batch_filter {
    struct body_filter filter;
    const char *host;
    struct follow_source source;
    struct buf text;
    size_t share; /* of EDITED_REPLIES_MAX, until the client has read the reply */
};

static size_t edited_total;

bool lfs_read_batch(struct reader body, bool *upload, struct err *err)
{
    json_auto_t *batch = NULL;

    if (!json_parse(body, &batch, err))
        return err_prefix(err, "LFS batch");
    /* A server in Go would read "Operation" as the operation too. */
    JSON_EACH_MEMBER (key, value, batch)
        if (!TEXT_IN(key, "operation", "transfers", "ref", "objects", "hash_algo"))
            return err_set(err, ERR_MALFORMED, USE_LFS, "the LFS batch has the unknown key %.64s",
                           key);
    const char *operation = json_get_string(batch, "operation");
    if (!TEXT_IN(operation, "download", "upload"))
        return err_set(err, ERR_MALFORMED, USE_LFS,
                       "the operation of the LFS batch is neither download nor upload");
    *upload = text_equal(operation, "upload");
    return true;
}

/* Servers also take `force` from the query, from a form, and under a name in another case. */
bool lfs_is_plain_unlock(const struct client_request *request)
{
    const char *type = headers_get(&request->headers, "Content-Type");
    struct reader parameters = reader_of_text(type ? type : ""), media;
    json_auto_t *body = NULL;

    if (request->query.len || headers_count(&request->headers, "Content-Type") != 1 ||
        !reader_field(&parameters, ';', &media) ||
        (!reader_is(media, "application/vnd.git-lfs+json") &&
         !reader_is(media, "application/json")) ||
        !json_parse(request->body, &body, IGNORE_ERR))
        return false;
    size_t harmless = json_is_false(json_object_get(body, "force"));
    harmless += json_object_get(body, "ref") != NULL;
    return json_is_object(body) && json_object_size(body) == harmless;
}

/* Tells git-lfs to ask again before the gateway forgets the URL. */
static void shorten_life(json_t *action)
{
    int64_t stated = json_get_integer(action, "expires_in"), ours = FOLLOW_LIFE / SECOND_MS;

    if (stated <= 0 || stated >= ours)
        json_object_set_new(action, "expires_in", json_integer(ours));
}

/* git-lfs uploads an object again if its verify action has expired meanwhile. So that one keeps the
 * life that the server gave it: the end of the upload opens its URL anew. */
static void edit_actions(json_t *actions, const struct follow_source *source)
{
    struct named_url verify = named_url_of(json_object_get(actions, "verify"));

    JSON_EACH_MEMBER (name, action, actions) {
        bool is_upload = text_equal(name, "upload");
        const char *method = is_upload ? "PUT" : text_equal(name, "download") ? "GET" : "POST";
        struct named_url url = named_url_of(action);

        if (follow_open(source, method, &url, is_upload ? &verify : NULL) &&
            !text_equal(name, "verify"))
            shorten_life(action);
        headers_drop(&url.headers);
        (void)json_object_del(action, "header");
    }
    headers_drop(&verify.headers);
}

static enum filter_step gather(struct body_filter *filter, struct reader *in,
                               UNUSED struct buf *out, struct err *err)
{
    struct batch_filter *batch = OWNER(filter, batch_filter, filter);

    if (batch->share + in->left > EDITED_REPLY_MAX) {
        err_set(err, ERR_UPSTREAM, "ask for fewer objects at a time",
                "the reply is over %d bytes, too large to check", EDITED_REPLY_MAX);
        return FILTER_FAILED;
    }
    if (edited_total + in->left > EDITED_REPLIES_MAX) {
        err_set(err, ERR_LIMIT, "read the earlier replies, then try again",
                "this task's unread LFS replies hold more than %d bytes", EDITED_REPLIES_MAX);
        return FILTER_FAILED;
    }
    edited_total += in->left;
    batch->share += in->left;
    buf_add(&batch->text, in->at, in->left);
    in->left = 0;
    return FILTER_OK;
}

static enum filter_step edit(struct body_filter *filter, struct buf *out, struct err *err)
{
    struct batch_filter *batch = OWNER(filter, batch_filter, filter);
    json_auto_t *document = NULL;

    if (!json_parse(buf_reader(&batch->text), &document, err)) {
        err_set(err, ERR_UPSTREAM, "check that the server has LFS switched on",
                "the LFS reply of %s cannot be read: %s", batch->host, err->message);
        return FILTER_FAILED;
    }
    buf_drop(&batch->text);
    batch->source.now = loop_now();
    JSON_EACH (i, object, json_object_get(document, "objects")) {
        edit_actions(json_object_get(object, "actions"), &batch->source);
        /* _links is the older name, which git-lfs still reads. */
        edit_actions(json_object_get(object, "_links"), &batch->source);
        /* Or git-lfs would look for a password for each URL. */
        json_object_set_new(object, "authenticated", json_true());
    }
    buf_add_json(out, document);
    return FILTER_OK;
}

static void drop(struct body_filter *filter)
{
    struct batch_filter *batch = OWNER(filter, batch_filter, filter);

    edited_total -= batch->share;
    buf_drop(&batch->text);
}

void lfs_edit_reply(const struct client_request *request, struct reply *reply,
                    struct stream *stream, const struct follow_source *source)
{
    static const struct filter_type type = {.feed = gather, .end = edit, .drop = drop};
    struct batch_filter *batch = NEW(batch_filter);

    *batch = (struct batch_filter){.host = request->host, .source = *source};
    body_add_filter(&stream->down, &batch->filter, &type);
    /* Masked once more: parsing has undone any escapes that hid the credential. */
    body_add_mask(&stream->down, &stream->mask);
    reply->length = LENGTH_UNKNOWN;
    reply->comes_whole = true;
}
