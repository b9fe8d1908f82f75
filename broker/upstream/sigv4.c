#include "broker/upstream/sigv4.h"

#include <ctype.h>
#include <sodium.h>
#include <time.h>

enum { DATE_LEN = 8, SCOPE_WORD_MAX = 64 };

/* Query parameters or headers, in the canonical spelling, to be sorted. */
struct signed_items {
    struct signed_item {
        struct buf name, value;
        size_t position;
    } * at;
    size_t count;
};

static void signed_items_drop(struct signed_items *signed_items)
{
    for (size_t i = 0; i < signed_items->count; i++) {
        buf_drop(&signed_items->at[i].name);
        buf_drop(&signed_items->at[i].value);
    }
    free(signed_items->at);
}

/* Headers of one name keep their order. Parameters have no position, and so go by their values. */
static int compare_items(const void *left, const void *right)
{
    const struct signed_item *a = left, *b = right;
    int order = strcmp(buf_text(&a->name), buf_text(&b->name));

    if (order == 0 && a->position != b->position)
        return a->position < b->position ? -1 : 1;
    return order ?: strcmp(buf_text(&a->value), buf_text(&b->value));
}

static bool add_form_decoded(struct buf *out, struct reader in)
{
    struct reader part;

    buf_truncate(out, 0);
    while (reader_until(&in, "+", &part)) {
        if (!buf_add_unpercent(out, part))
            return false;
        buf_add_char(out, ' ');
    }
    return buf_add_unpercent(out, in);
}

bool sigv4_decode_param(struct reader param, struct buf *name, struct buf *value, struct err *err)
{
    struct reader raw_name = reader_of_text("");

    if (reader_field(&param, '=', &raw_name) && add_form_decoded(name, raw_name) &&
        add_form_decoded(value, param))
        return true;
    return err_set(err, ERR_MALFORMED, "write a percent sign as %25",
                   "a parameter is empty or has a bad percent escape");
}

static bool add_canonical_query(struct buf *out, const char *query, struct err *err)
{
    AUTO(signed_items) params = {0};
    AUTO(buf) name = {0};
    AUTO(buf) value = {0};
    struct reader param;
    size_t count = 0;

    for (struct reader in = reader_of_text(query); reader_field(&in, '&', &param);)
        count += param.left > 0;
    if (count > SIGV4_PARAMS_MAX)
        return err_set(err, ERR_TOO_LARGE, "send the parameters in the body",
                       "the query has more than %d parameters", SIGV4_PARAMS_MAX);
    params.at = xcalloc(count, sizeof *params.at);
    for (struct reader in = reader_of_text(query); reader_field(&in, '&', &param);) {
        if (param.left == 0)
            continue;
        if (!sigv4_decode_param(param, &name, &value, err))
            return false;
        struct signed_item *item = &params.at[params.count++];
        buf_add_percent(&item->name, buf_reader(&name), "");
        buf_add_percent(&item->value, buf_reader(&value), "");
    }
    qsort(params.at, params.count, sizeof *params.at, compare_items);
    for (size_t i = 0; i < params.count; i++)
        buf_printf(out, "%s%s=%s", i ? "&" : "", buf_text(&params.at[i].name),
                   buf_text(&params.at[i].value));
    return true;
}

/* S3 signs the path as it is sent. The other services normalise it and encode it once more. */
static void add_canonical_path(struct buf *out, const struct sigv4_request *request)
{
    struct reader in = reader_of_text(request->path), whole = in, segment;
    size_t start = out->len;

    if (text_equal(request->service, "s3")) {
        buf_add_text(out, request->path);
        return;
    }
    while (reader_field(&in, '/', &segment)) {
        if (reader_is(segment, "..") && out->len > start) {
            buf_truncate(out, (size_t)(strrchr(out->data, '/') - out->data));
        } else if (segment.left && !reader_is(segment, ".") && !reader_is(segment, "..")) {
            buf_add_char(out, '/');
            buf_add_percent(out, segment, "");
        }
    }
    if (out->len == start || reader_chop(&whole, "/"))
        buf_add_char(out, '/');
}

static void add_collapsed(struct buf *out, const char *text)
{
    struct reader in = reader_trim(reader_of_text(text));
    uint8_t byte;

    while (in.left) {
        if (reader_span(&in, " \t").left)
            buf_add_char(out, ' ');
        else if (reader_byte(&in, &byte))
            buf_add_char(out, (char)byte);
    }
}

static void add_canonical_headers(struct buf *out, struct buf *names,
                                  const struct sigv4_request *request)
{
    AUTO(signed_items) headers = {xcalloc(request->header_count, sizeof *headers.at)};

    for (size_t i = 0; i < request->header_count; i++) {
        struct signed_item *item = &headers.at[headers.count++];
        for (const char *c = request->headers[i].name; *c; c++)
            buf_add_char(&item->name, (char)tolower((unsigned char)*c));
        add_collapsed(&item->value, request->headers[i].value);
        item->position = i;
    }
    qsort(headers.at, headers.count, sizeof *headers.at, compare_items);
    for (size_t i = 0; i < headers.count; i++) {
        const char *name = buf_text(&headers.at[i].name), *value = buf_text(&headers.at[i].value);
        if (i && text_equal(name, buf_text(&headers.at[i - 1].name))) {
            buf_printf(out, ",%s", value);
            continue;
        }
        buf_printf(out, "\n%s:%s", name, value);
        buf_printf(names, "%s%s", i ? ";" : "", name);
    }
}

/* Replaces the key with its HMAC of the text. */
static void chain(struct buf *key, struct reader text)
{
    uint8_t mac[crypto_auth_hmacsha256_BYTES];
    crypto_auth_hmacsha256_state state;

    crypto_auth_hmacsha256_init(&state, (const uint8_t *)buf_text(key), key->len);
    crypto_auth_hmacsha256_update(&state, text.at, text.left);
    crypto_auth_hmacsha256_final(&state, mac);
    buf_truncate(key, 0);
    buf_add(key, mac, sizeof mac);
    sodium_memzero(mac, sizeof mac);
    sodium_memzero(&state, sizeof state);
}

bool sigv4_sign(const struct sigv4_request *request, struct buf *out, struct err *err)
{
    AUTO(buf) canonical = {0};
    AUTO(buf) names = {0};
    AUTO(buf) scope = {0};
    AUTO(buf) statement = {0};
    AUTO(buf) key = {0};
    struct reader part;

    buf_printf(&canonical, "%s\n", request->method);
    add_canonical_path(&canonical, request);
    buf_add_char(&canonical, '\n');
    if (!add_canonical_query(&canonical, request->query, err))
        return false;
    add_canonical_headers(&canonical, &names, request);
    buf_printf(&canonical, "\n\n%s\n%s", buf_text(&names), request->payload_hash);

    buf_printf(&scope, "%.*s/%s/%s/aws4_request", DATE_LEN, request->time, request->region,
               request->service);
    buf_printf(&statement, SIGV4_ALGORITHM "\n%s\n%s\n", request->time, buf_text(&scope));
    sigv4_add_hash(&statement, buf_reader(&canonical));

    buf_printf(&key, "AWS4%s", request->secret_key);
    for (struct reader in = buf_reader(&scope); reader_field(&in, '/', &part);)
        chain(&key, part);
    chain(&key, buf_reader(&statement));
    buf_printf(out,
               SIGV4_ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=", request->key_id,
               scope.data, buf_text(&names));
    buf_add_hex(out, key.data, key.len);
    return true;
}

struct short_text sigv4_time(int64_t unix_ms)
{
    struct short_text out = {""};
    time_t seconds = unix_ms / SECOND_MS;
    struct tm parts = {0};

    (void)gmtime_r(&seconds, &parts);
    (void)strftime(out.text, sizeof out.text, "%Y%m%dT%H%M%SZ", &parts);
    return out;
}

void sigv4_add_hash(struct buf *out, struct reader bytes)
{
    uint8_t hash[crypto_hash_sha256_BYTES];

    crypto_hash_sha256(hash, bytes.at, bytes.left);
    buf_add_hex(out, hash, sizeof hash);
}

bool aws_is_scope_word(struct reader text)
{
    size_t len = reader_span(&text, "abcdefghijklmnopqrstuvwxyz"
                                    "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_")
                     .left;

    return len > 0 && len <= SCOPE_WORD_MAX && text.left == 0;
}

bool aws_owns_host(struct reader host, struct reader *rest)
{
    (void)reader_chop(&host, ":443");
    if (!reader_chop(&host, ".amazonaws.com") && !reader_chop(&host, ".amazonaws.com.cn") &&
        !reader_chop(&host, ".api.aws"))
        return false;
    *rest = host;
    return true;
}
