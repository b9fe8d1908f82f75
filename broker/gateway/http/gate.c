#include "broker/gateway/http/gate.h"

#include "base/text.h"
#include "broker/gateway/http/gate_headers.h"
#include "broker/gateway/http/gate_path.h"
#include "broker/policy/core/origin.h"
#include "broker/policy/core/override.h"

#define AUTHORITY_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._:[]"

static bool check_method(const char *method, struct client_request *request, struct err *err)
{
    size_t len = strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");

    if (len == 0 || method[len] || len >= sizeof request->method)
        return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP, "the method is not a word in capitals");
    memcpy(request->method, method, len + 1);
    /* PUT and DELETE are idempotent by name only: a second merge or delete gets another answer. */
    request->only_reads = TEXT_IN(method, "GET", "HEAD", "OPTIONS");
    if (text_equal(method, "CONNECT"))
        return err_set(err, ERR_UNSUPPORTED, "open a new connection for each tunnel",
                       "CONNECT must be the first request of a connection");
    if (TEXT_IN(method, "TRACE", "TRACK"))
        return err_set(err, ERR_UNSUPPORTED, "use another method",
                       "%s would send the credential back", method);
    return true;
}

static bool check_framing(struct client_request *request, struct err *err)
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
    if (origin_normalise(text.data, false, out, err))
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

static bool check_target(const struct request_line *line, struct client_request *request,
                         struct err *err)
{
    struct reader target = reader_of_text(line->target), path;
    AUTO(buf) decoded = {0};

    if (target.left > REQUEST_TARGET_MAX)
        return err_set(err, ERR_TOO_LARGE, "send a shorter URL", "the URL is over %d bytes",
                       REQUEST_TARGET_MAX);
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
        return err_set(err, ERR_MALFORMED, "write a '%' as %25",
                       "the path has a bad percent escape");
    buf_add(&request->path, path.at, path.left);
    if (target.left)
        buf_add(&request->query, target.at, target.left);
    return true;
}

bool gate_settle_url(struct reader url, const char *origin, struct buf *path, struct err *err)
{
    static const char hint[] = "write a percent-encoded URL of the same origin, with no query";
    AUTO(buf) named = {0};

    if (url.left > REQUEST_TARGET_MAX || !gate_is_plain(url) || memchr(url.at, '?', url.left))
        return err_set(err, ERR_MALFORMED, hint, "it is not a plain URL");
    if (reader_peek(&url) != '/' && !take_origin(&url, &named, err))
        return err_set(err, ERR_MALFORMED, hint, "it is not a URL");
    if (named.len && !text_equal(named.data, origin))
        return err_set(err, ERR_UNSUPPORTED, hint, "it names %s, but the request goes to %s",
                       named.data, origin);
    if (reader_peek(&url) != '/')
        return err_set(err, ERR_MALFORMED, hint, "it has no path");
    buf_add(path, url.at, url.left);
    return gate_settle_path(path, err);
}

/* The tunnel, the target and Host must all name one origin, or a front end that serves many hosts
 * could be made to hand the credential to another. */
static bool check_host(const char *tunnel, struct client_request *request, struct err *err)
{
    struct reader host = reader_trim(reader_of_text(headers_get(&request->headers, "Host")));
    AUTO(buf) named = {0};

    if (tunnel && request->origin.len == 0)
        buf_add_text(&request->origin, tunnel);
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

static bool check_query(const struct buf *query, struct err *err)
{
    const char *name = query_override(buf_reader(query));

    return !name || err_set(err, ERR_UNSUPPORTED, SEND_WHAT_YOU_MEAN,
                            "a parameter that servers read as %s could change what the request "
                            "means",
                            name);
}

static bool check_upgrade(struct client_request *request, struct err *err)
{
    request->upgrade = headers_list_has(&request->headers, "Upgrade", "websocket");
    if (request->upgrade && (!text_equal(request->method, "GET") || request->length != 0))
        return err_set(err, ERR_MALFORMED, "open a WebSocket as RFC 6455 writes it",
                       "a WebSocket starts with a GET that has no body");
    return true;
}

bool gate_check(const struct request_line *line, struct client_request *request, struct err *err)
{
    if (!check_method(line->method, request, err) || !check_target(line, request, err) ||
        !gate_check_headers(&request->headers, strlen(line->target), err) ||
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
    gate_remove_consumed_headers(&request->headers);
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
        if (reader_is_nocase(name, "User-Agent"))
            out->user_agent = reader_trim(line);
        out->transparent |= reader_is_nocase(name, "Chit-Transparent");
    }
    return add_origin(&out->secure, "https://", authority, err) &&
           add_origin(&out->plain, "http://", authority, err);
}
