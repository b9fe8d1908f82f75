#include "broker/gateway/protocols/seen_ids.h"

#include "base/text.h"
#include "broker/policy/core/texts.h"

enum {
    SEEN_IDS_MAX = 16384, /* past it, the oldest are forgotten */
    SEEN_ID_LEN_MAX = 256,
    NOTED_REPLIES_MAX = 16 << 20, /* bytes of all the replies that are being kept */
};

static json_t *owners; /* by "ORIGIN ID", oldest first */
static size_t kept_total;

struct id_filter {
    struct body_filter filter;
    json_t *outline, *paths, *owner;
    char *origin;
    struct buf kept;
    bool gave_up;
};

const char *seen_id_owner(const char *origin, const char *id)
{
    AUTO_FREE char *key = text_format("%s %s", origin, id);

    return json_get_string(owners, key);
}

static void remember(const struct id_filter *ids, const char *id)
{
    if (!id || !*id || strlen(id) > SEEN_ID_LEN_MAX)
        return;
    AUTO_FREE char *key = text_format("%s %s", ids->origin, id);
    owners = owners ?: json_object();
    json_object_del(owners, key);
    json_object_set(owners, key, ids->owner);
    if (json_object_size(owners) > SEEN_IDS_MAX)
        json_object_del(owners, json_object_iter_key(json_object_iter(owners)));
}

/* A key that two fields share might hold either, and one of them could be text of the agent's. */
static bool key_is_shared(const json_t *outline, const char *entry, size_t key_len)
{
    JSON_EACH_MEMBER (other, below, outline)
        if (strncmp(other, entry, key_len + 1) == 0 && !text_equal(other, entry))
            return true;
    return false;
}

/* Follows the names of fields, and not the keys of the reply, which an alias chooses.
 * NOLINTNEXTLINE(misc-no-recursion): the path and the depth of JSON bound it */
static void note(const struct id_filter *ids, struct reader path, const json_t *outline,
                 const json_t *value)
{
    struct reader name;

    JSON_EACH (i, item, value)
        note(ids, path, outline, item);
    if (!reader_field(&path, '.', &name))
        remember(ids, json_string_value(value));
    else if (json_is_object(value))
        JSON_EACH_MEMBER (entry, below, outline) {
            size_t key_len = strcspn(entry, ":");
            const json_t *member = json_object_getn(value, entry, key_len);

            if (member && reader_is(name, entry + key_len + 1) &&
                !key_is_shared(outline, entry, key_len))
                note(ids, path, below, member);
        }
}

/* The last byte waits, so that no client has the reply before its ids are known. */
static void release(struct id_filter *ids, struct buf *out)
{
    if (ids->kept.len && out)
        buf_add_char(out, ids->kept.data[ids->kept.len - 1]);
    kept_total -= ids->kept.len;
    buf_drop(&ids->kept);
    ids->kept = (struct buf){0};
    ids->gave_up = true;
}

static enum filter_step feed(struct body_filter *filter, struct reader *in, struct buf *out,
                             UNUSED struct err *err)
{
    struct id_filter *ids = OWNER(filter, id_filter, filter);

    if (kept_total + in->left > NOTED_REPLIES_MAX)
        release(ids, out);
    if (ids->gave_up) {
        buf_add(out, in->at, in->left);
    } else if (in->left) {
        size_t sent = ids->kept.len ? ids->kept.len - 1 : 0;

        buf_add(&ids->kept, in->at, in->left);
        kept_total += in->left;
        buf_add(out, ids->kept.data + sent, ids->kept.len - 1 - sent);
    }
    in->left = 0;
    return FILTER_OK;
}

static enum filter_step end(struct body_filter *filter, struct buf *out, UNUSED struct err *err)
{
    struct id_filter *ids = OWNER(filter, id_filter, filter);
    json_auto_t *reply = NULL;

    if (json_parse(buf_reader(&ids->kept), &reply, IGNORE_ERR))
        JSON_EACH (i, path, ids->paths)
            note(ids, reader_of_text(json_string_value(path)), ids->outline,
                 json_object_get(reply, "data"));
    release(ids, out);
    return FILTER_OK;
}

static void drop(struct body_filter *filter)
{
    struct id_filter *ids = OWNER(filter, id_filter, filter);

    release(ids, NULL);
    json_decref(ids->outline);
    json_decref(ids->paths);
    json_decref(ids->owner);
    free(ids->origin);
}

void body_add_id_notes(struct body *body, const char *origin, const struct permit *permit,
                       json_t *outline)
{
    static const struct filter_type type = {.feed = feed, .end = end, .drop = drop};
    struct id_filter *ids = NEW(id_filter);

    *ids = (struct id_filter){.outline = json_incref(outline),
                              .paths = json_array(),
                              .owner = json_text(permit->replies.ids_of),
                              .origin = xstrdup(origin)};
    for (size_t i = 0; i < permit->replies.ids.count; i++)
        json_array_append_new(ids->paths, json_text(permit->replies.ids.at[i]));
    body_add_filter(body, &ids->filter, &type);
}
