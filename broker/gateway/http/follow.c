#include "broker/gateway/http/follow.h"

#include "base/text.h"
#include "broker/gateway/http/gate.h"
#include "broker/policy/policy.h"

#include <curl/curl.h>
#include <string.h>

static json_t *named; /* by key_for, oldest first */
static size_t named_bytes;

/* Clients differ in what they percent-encode again, so the key is decoded. That is safe because the
 * URL that is forwarded is the one remembered. */
static void add_key(struct buf *key, const struct client_request *request)
{
    AUTO(buf) target = {0};
    AUTO(buf) decoded = {0};

    buf_printf(&target, "%s?%s", buf_text(&request->path), buf_text(&request->query));
    bool well_formed = buf_add_unpercent(&decoded, reader_of(target.data, target.len));
    const struct buf *text = well_formed ? &decoded : &target;
    buf_printf(key, "%s %s", request->method, buf_text(&request->origin));
    buf_add(key, text->data, text->len);
    key->failed |= target.failed || decoded.failed;
}

static void forget(void *iterator)
{
    named_bytes -= (size_t)json_get_integer(json_object_iter_value(iterator), "bytes");
    (void)json_object_deln(named, json_object_iter_key(iterator),
                           json_object_iter_key_len(iterator));
}

static bool covers(const json_t *patterns, const char *origin)
{
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const char *pattern = json_string_value(json_array_get(patterns, i));
        if (pattern && origin_matches(pattern, origin))
            return true;
    }
    return false;
}

static void add_part(struct buf *out, CURLU *url, CURLUPart part, const char *suffix)
{
    char *text = NULL;
    CURLUcode code = curl_url_get(url, part, &text, CURLU_DEFAULT_PORT);

    if (code == CURLUE_OK)
        buf_printf(out, "%s%s", text, suffix);
    else if (code != CURLUE_NO_QUERY)
        out->failed = true;
    curl_free(text);
}

/* The request that a client would make for the reference. */
static bool resolve(const char *base, const char *reference, struct client_request *out)
{
    AUTO(buf) origin = {0};
    CURLU *url = curl_url();
    struct err err;
    bool parsed = url && curl_url_set(url, CURLUPART_URL, base, 0) == CURLUE_OK &&
                  curl_url_set(url, CURLUPART_URL, reference, 0) == CURLUE_OK;

    if (parsed) {
        add_part(&origin, url, CURLUPART_SCHEME, "://");
        add_part(&origin, url, CURLUPART_HOST, ":");
        add_part(&origin, url, CURLUPART_PORT, "");
        add_part(&out->path, url, CURLUPART_PATH, "");
        add_part(&out->query, url, CURLUPART_QUERY, "");
    }
    curl_url_cleanup(url);
    return parsed && !origin.failed && !out->path.failed && !out->query.failed &&
           gate_is_plain(reader_of(out->path.data, out->path.len)) &&
           gate_is_plain(reader_of(out->query.data, out->query.len)) &&
           origin_normalise(origin.data, false, &out->origin, &err) && !out->origin.failed;
}

static bool store(json_t *entry)
{
    AUTO(client_request) request = {0};
    AUTO(buf) key = {0};

    (void)snprintf(request.method, sizeof request.method, "%s",
                   json_get_string(entry, "method") ?: "");
    buf_add_text(&request.origin, json_get_string(entry, "origin") ?: "");
    buf_add_text(&request.path, json_get_string(entry, "path") ?: "");
    buf_add_text(&request.query, json_get_string(entry, "query") ?: "");
    add_key(&key, &request);
    if (key.failed || request.origin.failed || request.path.failed || request.query.failed)
        return false;
    size_t bytes = key.len + json_dumpb(entry, NULL, 0, JSON_COMPACT);
    if (!named)
        named = json_object();
    /* Taken out first, so that the order stays that of the deadlines. */
    named_bytes -= (size_t)json_get_integer(json_object_getn(named, key.data, key.len), "bytes");
    (void)json_object_deln(named, key.data, key.len);
    if (json_object_set_new(entry, "bytes", json_integer((json_int_t)bytes)) != 0 ||
        json_object_setn_nocheck(named, key.data, key.len, entry) != 0)
        return false;
    named_bytes += bytes;
    while (json_object_size(named) > FOLLOW_URLS_MAX || named_bytes > FOLLOW_BYTES_MAX)
        forget(json_object_iter(named));
    return true;
}

static bool remember(const struct follow_source *follower, const char *method, const char *url,
                     const json_t *headers, const json_t *verify)
{
    AUTO(client_request) request = {0};

    if (!url || json_array_size(follower->origins) == 0 || strlen(url) > REQUEST_TARGET_MAX ||
        !resolve(follower->base, url, &request) || !covers(follower->origins, request.origin.data))
        return false;
    json_auto_t *entry =
        json_pack("{s:s, s:s, s:I, s:s, s:s, s:s, s:s, s:O?, s:O*}", "grant", follower->grant,
                  "lease", follower->lease, "until", (json_int_t)follower->now + FOLLOW_LIFE,
                  "method", method, "origin", request.origin.data, "path", request.path.data,
                  "query", buf_text(&request.query), "headers", headers, "verify", verify);
    return entry && store(entry);
}

bool follow_url(const struct follow_source *follower, const char *method, const char *url)
{
    return remember(follower, method, url, NULL, NULL);
}

bool follow_action(const struct follow_source *follower, const char *method, const json_t *action,
                   const json_t *verify)
{
    return remember(follower, method, json_get_string(action, "href"),
                    json_object_get(action, "header"), verify);
}

json_t *follow_find(const struct client_request *request, int64_t now)
{
    AUTO(buf) key = {0};

    if (!follow_expire(now))
        return NULL;
    add_key(&key, request);
    return key.failed ? NULL : json_object_getn(named, key.data, key.len);
}

void follow_forget(const char *key, const char *id)
{
    for (void *at = json_object_iter(named), *next; at; at = next) {
        next = json_object_iter_next(named, at);
        if (text_equal(json_get_string(json_object_iter_value(at), key), id))
            forget(at);
    }
}

json_t *follow_save(void)
{
    json_t *entries = json_array();

    for (void *at = json_object_iter(named); at; at = json_object_iter_next(named, at))
        (void)json_array_append(entries, json_object_iter_value(at));
    return entries;
}

void follow_restore(const json_t *entries)
{
    for (size_t i = 0; i < json_array_size(entries); i++)
        (void)store(json_array_get(entries, i));
}

bool follow_expire(int64_t now)
{
    void *oldest;

    while ((oldest = json_object_iter(named)) &&
           json_get_integer(json_object_iter_value(oldest), "until") <= now)
        forget(oldest);
    if (!oldest)
        json_decref(MOVE(named));
    return oldest != NULL;
}
