#include "broker/gateway/http/follow.h"

#include "base/index.h"
#include "base/text.h"
#include "broker/gateway/http/gate.h"
#include "broker/policy/core/origin.h"

#include <curl/curl.h>

/* What an entry and each of its headers count for besides their text, and the most that one byte
 * of a header can grow on its way to the keeper. */
enum { ENTRY_BYTES = 128, HEADER_BYTES = 8, ESCAPED_BYTE_MAX = 6 };

static struct {
    struct list all; /* oldest first, which is also the order of the deadlines */
    struct index by_key;
    size_t count, bytes;
} named;

/* Clients differ in what they percent-encode again, so the key has one spelling for each byte. That
 * is safe because the URL that is forwarded is the one remembered. */
static void add_key(struct buf *key, const char *method, const char *origin, const char *path,
                    const char *query)
{
    AUTO(buf) target = {0};
    AUTO(buf) decoded = {0};

    buf_printf(&target, "%s?%s", path, query);
    bool well_formed = buf_add_unpercent(&decoded, buf_reader(&target));
    const struct buf *text = well_formed ? &decoded : &target;
    buf_printf(key, "%s %s", method, origin);
    buf_add_percent(key, buf_reader(text), "!$&'()*+,/:;=?@");
}

void follow_release(struct followed_url *url)
{
    if (!url || --url->users)
        return;
    headers_drop(&url->headers);
    headers_drop(&url->next.headers);
    arena_drop(&url->arena);
    wipe_free(url);
}

static void forget(struct followed_url *url)
{
    index_remove(&named.by_key, url->key);
    list_remove(&url->node);
    named.count--;
    named.bytes -= url->bytes;
    follow_release(url);
}

static struct followed_url *find(const struct buf *key)
{
    char *found = index_find(&named.by_key, key->data);

    return found ? OWNER(found, followed_url, key) : NULL;
}

static void count_text(struct followed_url *url, struct reader text)
{
    url->bytes += text.left * (header_value_is_valid(text) ? 1 : ESCAPED_BYTE_MAX);
}

static const char *keep_text(struct followed_url *url, const char *text)
{
    count_text(url, reader_of_text(text));
    return arena_text(&url->arena, text);
}

static void keep_headers(struct followed_url *url, const struct headers *from, struct headers *to)
{
    for (size_t i = 0; i < from->count; i++) {
        struct reader name = reader_of_text(from->at[i].name);
        struct reader value = reader_of_text(from->at[i].value);

        headers_add(to, name, value);
        count_text(url, name);
        count_text(url, value);
        url->bytes += HEADER_BYTES;
    }
}

static void keep(const struct followed_url *url)
{
    AUTO(buf) key = {0};

    add_key(&key, url->method, url->origin, url->path, url->query);
    struct followed_url *kept = xcalloc(1, sizeof *kept + key.len + 1), *older = find(&key);
    memcpy(kept->key, key.data, key.len);
    kept->users = 1;
    kept->bytes = ENTRY_BYTES + key.len;
    kept->until = url->until;
    kept->grant = keep_text(kept, url->grant);
    kept->lease = keep_text(kept, url->lease);
    kept->method = keep_text(kept, url->method);
    kept->origin = keep_text(kept, url->origin);
    kept->path = keep_text(kept, url->path);
    kept->query = keep_text(kept, url->query);
    kept->next.href = keep_text(kept, url->next.href);
    keep_headers(kept, &url->headers, &kept->headers);
    keep_headers(kept, &url->next.headers, &kept->next.headers);
    if (older)
        forget(older);
    index_add(&named.by_key, kept->key);
    list_append(&named.all, &kept->node);
    named.count++;
    named.bytes += kept->bytes;
    LIST_EACH (oldest, &named.all, followed_url, node) {
        if (named.count <= FOLLOW_URLS_MAX && named.bytes <= FOLLOW_BYTES_MAX)
            break;
        forget(oldest);
    }
}

static bool covers(const struct permit *permit, const char *origin)
{
    for (size_t i = 0; i < permit->follow.count; i++)
        if (origin_matches(permit->follow.at[i], origin))
            return true;
    return false;
}

static bool add_part(struct buf *out, CURLU *url, CURLUPart part, const char *suffix)
{
    char *text = NULL;
    CURLUcode code = curl_url_get(url, part, &text, CURLU_DEFAULT_PORT);

    if (code == CURLUE_OK)
        buf_printf(out, "%s%s", text, suffix);
    curl_free(text);
    return code == CURLUE_OK || code == CURLUE_NO_QUERY;
}

/* The request that a client would make for the reference. */
static bool resolve(const char *base, const char *reference, struct client_request *out)
{
    AUTO(buf) origin = {0};
    CURLU *url = allocated(curl_url());
    struct err err;
    bool parsed = curl_url_set(url, CURLUPART_URL, base, 0) == CURLUE_OK &&
                  curl_url_set(url, CURLUPART_URL, reference, 0) == CURLUE_OK &&
                  add_part(&origin, url, CURLUPART_SCHEME, "://") &&
                  add_part(&origin, url, CURLUPART_HOST, ":") &&
                  add_part(&origin, url, CURLUPART_PORT, "") &&
                  add_part(&out->path, url, CURLUPART_PATH, "") &&
                  add_part(&out->query, url, CURLUPART_QUERY, "");

    curl_url_cleanup(url);
    return parsed && gate_is_plain(buf_reader(&out->path)) &&
           gate_is_plain(buf_reader(&out->query)) &&
           origin_normalise(origin.data, false, &out->origin, &err);
}

bool follow_open(const struct follow_source *source, const char *method,
                 const struct named_url *url, const struct named_url *next)
{
    const struct permit *permit = source->permit;

    if (!url->href || permit->follow.count == 0 || strlen(url->href) > REQUEST_TARGET_MAX)
        return false;
    AUTO(client_request) request = {0};
    if (!resolve(source->base, url->href, &request) || !covers(permit, request.origin.data))
        return false;
    keep(&(struct followed_url){permit->grant, permit->lease, source->now + FOLLOW_LIFE, method,
                                request.origin.data, request.path.data, buf_text(&request.query),
                                url->headers, next ? *next : (struct named_url){0}});
    return true;
}

struct followed_url *follow_find(const struct client_request *request, int64_t now)
{
    AUTO(buf) key = {0};

    if (!follow_expire(now))
        return NULL;
    add_key(&key, request->method, request->origin.data, buf_text(&request->path),
            buf_text(&request->query));
    struct followed_url *url = find(&key);
    if (url)
        url->users++;
    return url;
}

void follow_forget(const char *lease, const char *grant)
{
    LIST_EACH (url, &named.all, followed_url, node)
        if (lease ? text_equal(url->lease, lease) : text_equal(url->grant, grant))
            forget(url);
}

bool follow_expire(int64_t now)
{
    LIST_EACH (oldest, &named.all, followed_url, node) {
        if (oldest->until > now)
            return true;
        forget(oldest);
    }
    return false;
}

static struct headers headers_of(json_t *object)
{
    struct headers headers = {0};

    JSON_EACH_MEMBER (name, value, object)
        if (json_is_string(value))
            headers_add(&headers, reader_of_text(name), reader_of_text(json_string_value(value)));
    return headers;
}

struct named_url named_url_of(const json_t *object)
{
    return (struct named_url){json_get_string(object, "href"),
                              headers_of(json_object_get(object, "header"))};
}

static json_t *headers_to_json(const struct headers *headers)
{
    json_t *object = json_object();

    for (size_t i = 0; i < headers->count; i++)
        json_object_set_new(object, headers->at[i].name, json_string(headers->at[i].value));
    return object;
}

/* Every string here is ASCII or came from JSON. */
void follow_save(struct buf *out)
{
    json_auto_t *entries = json_array();

    LIST_EACH (url, &named.all, followed_url, node) {
        json_t *next = url->next.href ? json_pack("{s:s, s:o}", "href", url->next.href, "header",
                                                  headers_to_json(&url->next.headers))
                                      : NULL;

        json_array_append_new(entries,
                              json_pack("{s:s, s:s, s:I, s:s, s:s, s:s, s:s, s:o, s:o*}", "grant",
                                        url->grant, "lease", url->lease, "until",
                                        (json_int_t)url->until, "method", url->method, "origin",
                                        url->origin, "path", url->path, "query", url->query,
                                        "headers", headers_to_json(&url->headers), "verify", next));
    }
    buf_add_json(out, entries);
}

void follow_restore(const char *saved)
{
    json_auto_t *entries = saved ? json_loads(saved, 0, NULL) : NULL;

    JSON_EACH (i, entry, entries) {
        struct followed_url url = {
            .grant = json_get_string(entry, "grant") ?: "",
            .lease = json_get_string(entry, "lease") ?: "",
            .until = json_get_integer(entry, "until"),
            .method = json_get_string(entry, "method") ?: "",
            .origin = json_get_string(entry, "origin") ?: "",
            .path = json_get_string(entry, "path") ?: "",
            .query = json_get_string(entry, "query") ?: "",
            .headers = headers_of(json_object_get(entry, "headers")),
            .next = named_url_of(json_object_get(entry, "verify")),
        };

        keep(&url);
        headers_drop(&url.headers);
        headers_drop(&url.next.headers);
    }
}
