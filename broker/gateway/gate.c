#include "broker/gateway/gate.h"

#include "base/text.h"
#include "broker/policy/policy.h"

#include <string.h>

#define AUTHORITY_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._:[]"

/* With these a server would act on another method, path or user than the one that was judged. */
static const char *const overrides[] = {
    "X-HTTP-Method-Override", "X-HTTP-Method",  "X-Method-Override",
    "X-Original-Method",      "X-Original-URL", "X-Original-URI",
    "X-Rewrite-URL",          "Sudo",           NULL};
/* These say how the body is to be read, or who is meant, so each may stand only once. */
static const char *const singles[] = {
    "Host", "Content-Length", "Transfer-Encoding", "Content-Encoding", "Content-Type", NULL};

static bool check_method(const char *method, struct request *request, struct err *err)
{
    size_t len = strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");

    if (len == 0 || method[len] || len >= sizeof request->method)
        return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP, "the method is not a word in capitals");
    memcpy(request->method, method, len + 1);
    if (text_equal(method, "CONNECT"))
        return err_set(err, ERR_UNSUPPORTED, "open a new connection for each tunnel",
                       "CONNECT must be the first request of a connection");
    if (text_equal(method, "TRACE") || text_equal(method, "TRACK"))
        return err_set(err, ERR_UNSUPPORTED, "use another method",
                       "%s would send the credential back", method);
    return true;
}

/* CGI and its heirs read an underscore in a name as a hyphen, and some read any mark so. */
static bool is_disguised(const char *name)
{
    static const char marks[] = "_.!#$%&'*+^`|~";
    char plain[32];
    size_t len = strlen(name);

    if (len >= sizeof plain || !strpbrk(name, marks))
        return false;
    memcpy(plain, name, len + 1);
    for (char *mark = strpbrk(plain, marks); mark; mark = strpbrk(mark, marks))
        *mark = '-';
    return header_name_in(plain, overrides) || header_name_in(plain, singles);
}

static bool check_header(const struct headers *headers, const struct header *header,
                         struct err *err)
{
    const char *name = header->name;

    if (!header_name_is_valid(reader_of_text(name)))
        return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP,
                       "a header name has a space or another character that is not allowed");
    if (!header_value_is_valid(reader_of_text(header->value)))
        return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP,
                       "the header %.64s has a control character", name);
    if (header_name_in(name, overrides) || is_disguised(name))
        return err_set(err, ERR_UNSUPPORTED, "leave it out, and send the request that you mean",
                       "the header %s could change what the request means", name);
    if (header_name_in(name, singles) && headers_count(headers, name) > 1)
        return err_set(err, ERR_MALFORMED, "send it once", "the header %s is repeated", name);
    return true;
}

static bool check_headers(const struct headers *headers, size_t size, struct err *err)
{
    if (headers->failed)
        return err_no_memory(err);
    if (headers->count > REQUEST_HEADERS_MAX)
        return err_set(err, ERR_TOO_LARGE, "send fewer headers",
                       "the request has more than %d headers", REQUEST_HEADERS_MAX);
    for (size_t i = 0; i < headers->count; i++) {
        if (!check_header(headers, &headers->at[i], err))
            return false;
        size += strlen(headers->at[i].name) + strlen(headers->at[i].value);
    }
    return size <= REQUEST_HEAD_MAX ||
           err_set(err, ERR_TOO_LARGE, "send shorter headers",
                   "the head of the request is over %d bytes", REQUEST_HEAD_MAX);
}

static bool check_framing(struct request *request, struct err *err)
{
    const char *length = headers_get(&request->headers, "Content-Length");
    const char *coding = headers_get(&request->headers, "Transfer-Encoding");
    struct reader digits = reader_of_text(length);
    uint64_t value = 0;

    if (length && coding)
        return err_set(err, ERR_MALFORMED, "send only one of them",
                       "the request has both Content-Length and Transfer-Encoding");
    if (coding && !reader_is_nocase(reader_of_text(coding), "chunked"))
        return err_set(err, ERR_UNSUPPORTED, "send Transfer-Encoding: chunked, or a length",
                       "the only transfer coding that chit reads is chunked");
    if (length && (!reader_number(&digits, 10, INT64_MAX, &value) || digits.left))
        return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP,
                       "Content-Length is not a number below 2^63");
    request->length = coding ? LENGTH_UNKNOWN : (int64_t)value;
    request->body_complete = request->length == 0;
    return true;
}

static bool add_origin(struct buf *out, const char *scheme, struct reader authority,
                       struct err *err)
{
    AUTO(buf) text = {0};
    struct reader rest = authority;

    if (reader_span(&rest, AUTHORITY_BYTES).left == 0 || rest.left)
        return err_set(err, ERR_MALFORMED, "name a host and a port, without a user",
                       "the host of the request is not valid");
    buf_add_text(&text, scheme);
    buf_add(&text, authority.at, authority.left);
    if (buf_check(&text, err) && origin_normalise(text.data, false, out, err) &&
        buf_check(out, err))
        return true;
    buf_drop(out);
    return false;
}

static const char *scheme_of(const char *origin)
{
    return text_starts(origin, "https://") ? "https://" : "http://";
}

/* Takes the scheme and the authority off a target in absolute form. */
static bool take_origin(struct reader *target, struct buf *origin, struct err *err)
{
    const char *scheme = scheme_of((const char *)target->at);

    if (!reader_skip(target, scheme))
        return err_set(err, ERR_MALFORMED, "use a path, or an http:// or https:// URL",
                       "the target of the request is neither a path nor a URL");
    struct reader authority = reader_span(target, AUTHORITY_BYTES "@");
    return add_origin(origin, scheme, authority, err);
}

bool gate_is_plain(struct reader text)
{
    for (size_t i = 0; i < text.left; i++)
        if (text.at[i] <= ' ' || text.at[i] >= 0x7F || text.at[i] == '#')
            return false;
    return true;
}

static bool check_target(const struct request_line *line, struct request *request, struct err *err)
{
    struct reader target = reader_of_text(line->target), path;
    AUTO(buf) decoded = {0};

    if (target.left > TARGET_MAX)
        return err_set(err, ERR_TOO_LARGE, "send a shorter URL", "the URL is over %d bytes",
                       TARGET_MAX);
    if (!gate_is_plain(target))
        return err_set(err, ERR_MALFORMED, "percent-encode it",
                       "the URL has a space, a '#', a control character or a byte beyond ASCII");
    if (reader_peek(&target) != '/' && !take_origin(&target, &request->origin, err))
        return false;
    if (!reader_field(&target, '?', &path) || path.left == 0)
        path = reader_of_text("/");
    if (reader_peek(&path) != '/')
        return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP, "the host of the URL is not valid");
    if (memchr(path.at, '%', path.left) && !buf_add_unpercent(&decoded, path))
        return buf_check(&decoded, err) && err_set(err, ERR_MALFORMED, "write a '%' as %25",
                                                   "the path has a bad percent escape");
    buf_add(&request->path, path.at, path.left);
    if (target.left)
        buf_add(&request->query, target.at, target.left);
    return buf_check(&request->path, err) && buf_check(&request->query, err);
}

/* The tunnel, the target and Host must all name one origin, or a front end that serves many hosts
 * could be made to hand the credential to another. */
static bool check_host(const char *tunnel, struct request *request, struct err *err)
{
    struct reader host = reader_trim(reader_of_text(headers_get(&request->headers, "Host")));
    AUTO(buf) named = {0};

    if (tunnel && request->origin.len == 0)
        buf_add_text(&request->origin, tunnel);
    if (!buf_check(&request->origin, err))
        return false;
    const char *origin = request->origin.data, *scheme = scheme_of(origin);
    request->host = origin + strlen(scheme);
    if (tunnel && !text_equal(tunnel, origin))
        return err_set(err, ERR_MALFORMED, "open one tunnel for each origin",
                       "the URL names %s, but the tunnel leads to %s", origin, tunnel);
    if (host.left == 0)
        return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP, "the request has no Host header");
    if (reader_is(host, request->host))
        return true;
    return add_origin(&named, scheme, host, err) &&
           (text_equal(named.data, origin) ||
            err_set(err, ERR_MALFORMED, "send the Host of the origin that you connect to",
                    "the Host header names %s, but the request goes to %s", named.data, origin));
}

/* The parameters that do what `overrides` do. Those with a '$' are Google's. */
static bool is_override_parameter(const char *key)
{
    static const char *const keys[] = {"_method", "sudo", "$httpMethod", "$httpHeaders"};

    for (size_t i = 0; i < COUNT(keys); i++)
        if (text_equal(key, keys[i]))
            return true;
    return false;
}

static bool check_query(const struct buf *query, struct err *err)
{
    struct reader rest = reader_of(query->data, query->len), pair, part, name;

    while (reader_field(&rest, '&', &pair)) {
        while (reader_field(&pair, ';', &part)) {
            AUTO(buf) key = {0};

            if (reader_field(&part, '=', &name) && buf_add_unpercent(&key, name) &&
                is_override_parameter(key.data))
                return err_set(err, ERR_UNSUPPORTED,
                               "leave it out, and send the request that you mean",
                               "the parameter %s could change what the request means", key.data);
            if (!buf_check(&key, err))
                return false;
        }
    }
    return true;
}

static bool check_upgrade(struct request *request, struct err *err)
{
    request->upgrade = headers_list_has(&request->headers, "Upgrade", "websocket");
    if (request->upgrade && (!text_equal(request->method, "GET") || request->length != 0))
        return err_set(err, ERR_MALFORMED, "open a WebSocket as RFC 6455 writes it",
                       "a WebSocket starts with a GET that has no body");
    return true;
}

static void remove_consumed_headers(struct headers *headers)
{
    /* The last five would speak for the gateway to a server that trusts its proxies. */
    static const char *const consumed[] = {
        "Host",      "Content-Length",  "Expect",           "Forwarded",
        "X-Real-IP", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto",
        NULL};

    headers_remove_hop(headers);
    for (size_t i = headers->count; i-- > 0;)
        if (header_name_in(headers->at[i].name, consumed))
            headers_remove_at(headers, i);
}

bool gate_check(const struct request_line *line, struct request *request, struct err *err)
{
    if (!check_method(line->method, request, err) || !check_target(line, request, err) ||
        !check_headers(&request->headers, strlen(line->target), err) ||
        !check_framing(request, err))
        return false;
    if (!line->tunnel && request->origin.len == 0)
        return true;
    if (!check_host(line->tunnel, request, err) || !check_query(&request->query, err) ||
        !check_upgrade(request, err))
        return false;
    /* Without chunks, a stream that is cut would look like one that ended. */
    if (!text_equal(line->version, "HTTP/1.1"))
        return err_set(err, ERR_UNSUPPORTED, "use HTTP/1.1", "chit proxies only HTTP/1.1");
    remove_consumed_headers(&request->headers);
    return true;
}

void connect_head_drop(struct connect_head *head)
{
    buf_drop(&head->secure);
    buf_drop(&head->plain);
}

bool gate_check_connect(struct reader in, struct connect_head *out, struct err *err)
{
    struct reader authority, line, name;

    if (!reader_skip(&in, "CONNECT ") || !reader_until(&in, " ", &authority) ||
        !reader_field(&in, '\n', &line) ||
        !(reader_is(reader_trim(line), "HTTP/1.1") || reader_is(reader_trim(line), "HTTP/1.0")))
        return err_set(err, ERR_MALFORMED, "send CONNECT HOST:PORT HTTP/1.1",
                       "the CONNECT request is not valid");
    while (reader_field(&in, '\n', &line)) {
        if (!reader_until(&line, ":", &name) || !header_name_is_valid(name))
            return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP,
                           "the CONNECT request has a line that is not a header");
        line = reader_trim(line);
        if (reader_is_nocase(name, "User-Agent"))
            out->from_git = reader_skip(&line, "git/");
    }
    return add_origin(&out->secure, "https://", authority, err) &&
           add_origin(&out->plain, "http://", authority, err);
}
