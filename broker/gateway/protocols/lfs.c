#include "broker/gateway/protocols/lfs.h"

#include "base/text.h"
#include "broker/gateway/http/follow.h"

#include <string.h>

#define USE_LFS "use git-lfs, or send what its batch API describes"

static bool is_batch_key(const char *key)
{
    static const char *const keys[] = {"operation", "transfers", "ref", "objects", "hash_algo"};

    for (size_t i = 0; i < COUNT(keys); i++)
        if (text_equal(key, keys[i]))
            return true;
    return false;
}

bool lfs_read_batch(struct reader body, bool *upload, struct err *err)
{
    json_auto_t *batch = NULL;
    const char *key;
    json_t *value;

    if (!json_parse(body, &batch, err))
        return err_prefix(err, "LFS batch");
    /* A server in Go would read "Operation" as the operation too. */
    json_object_foreach (batch, key, value)
        if (!is_batch_key(key))
            return err_set(err, ERR_MALFORMED, USE_LFS, "the LFS batch has the unknown key %.64s",
                           key);
    const char *operation = json_get_string(batch, "operation");
    if (!text_equal(operation, "download") && !text_equal(operation, "upload"))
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
    struct err ignored;

    if (request->query.len || headers_count(&request->headers, "Content-Type") != 1 ||
        !reader_field(&parameters, ';', &media) ||
        (!reader_is(media, "application/vnd.git-lfs+json") &&
         !reader_is(media, "application/json")) ||
        !json_parse(reader_of(request->body.data, request->body.len), &body, &ignored))
        return false;
    size_t harmless = json_is_false(json_object_get(body, "force"));
    harmless += json_object_get(body, "ref") != NULL;
    return json_is_object(body) && json_object_size(body) == harmless;
}

/* Tells git-lfs to ask again before the gateway forgets the URL. */
static bool shorten_life(json_t *action)
{
    int64_t stated = json_get_integer(action, "expires_in"), ours = FOLLOW_LIFE / SECOND_MS;

    return (stated > 0 && stated < ours) ||
           json_object_set_new(action, "expires_in", json_integer(ours)) == 0;
}

/* git-lfs uploads an object again if its verify action has expired meanwhile. So that one keeps the
 * life that the server gave it: the end of the upload opens its URL anew. */
static bool edit_actions(json_t *actions, const struct follow_source *follower)
{
    json_auto_t *verify = json_copy(json_object_get(actions, "verify"));
    const char *name;
    json_t *action;

    json_object_foreach (actions, name, action) {
        bool is_upload = text_equal(name, "upload");
        const char *method = is_upload ? "PUT" : text_equal(name, "download") ? "GET" : "POST";
        bool followed = follow_action(follower, method, action, is_upload ? verify : NULL);

        (void)json_object_del(action, "header");
        if (followed && !text_equal(name, "verify") && !shorten_life(action))
            return false;
    }
    return true;
}

static bool edit_object(json_t *object, const struct follow_source *follower)
{
    /* _links is the older name, which git-lfs still reads. */
    if (!edit_actions(json_object_get(object, "actions"), follower) ||
        !edit_actions(json_object_get(object, "_links"), follower))
        return false;
    /* Or git-lfs would look for a password for each URL. */
    return !json_is_object(object) ||
           json_object_set_new(object, "authenticated", json_true()) == 0;
}

bool lfs_edit_batch(const struct client_request *request, struct buf *body,
                    const struct follow_source *follower, struct err *err)
{
    json_auto_t *batch = NULL;
    json_t *object;
    size_t i;

    if (!json_parse(reader_of(body->data, body->len), &batch, err))
        return err_set(err, ERR_UPSTREAM, "check that the server has LFS switched on",
                       "the LFS reply of %s cannot be read: %s", request->host, err->message);
    json_array_foreach (json_object_get(batch, "objects"), i, object)
        if (!edit_object(object, follower))
            return err_no_memory(err);
    buf_truncate(body, 0);
    buf_add_json(body, batch);
    return buf_check(body, err);
}
