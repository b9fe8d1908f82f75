#include "broker/gateway/http/outgoing.h"

#include "base/text.h"
#include "broker/gateway/http/pool.h"

#include <sys/param.h>

static void add_line(struct outgoing *outgoing, const char *line)
{
    outgoing->header_lines = allocated(curl_slist_append(outgoing->header_lines, line));
}

static bool takes_body(const char *method)
{
    return TEXT_IN(method, "POST", "PUT", "PATCH");
}

/* A body that a server leaves unread becomes the start of its next request. That would be a request
 * which nobody judged, with the headers and the credential of the next one on the connection. */
static bool has_odd_body(const struct client_request *request)
{
    return request->length != 0 && !takes_body(request->method);
}

/* A method, or nothing, and then what some server takes for white space. */
static bool opens_like_a_request(struct reader body)
{
    reader_span(&body, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-");
    return reader_span(&body, " \t\r\n\v\f\x1C\x1D\x1E\x1F\x85\xA0").left > 0;
}

void outgoing_note_body(struct outgoing *outgoing, CURL *easy, struct reader bytes)
{
    size_t len = MIN(bytes.left, sizeof outgoing->opening - outgoing->opening_len);

    memcpy(outgoing->opening + outgoing->opening_len, bytes.at, len);
    outgoing->opening_len += len;
    if (len && opens_like_a_request(reader_of(outgoing->opening, outgoing->opening_len)))
        (void)curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L);
}

void outgoing_note_status(const struct client_request *request, CURL *easy, unsigned status)
{
    if (request->length != 0 && status / 100 != 2)
        (void)curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L);
}

void outgoing_ask_for_readable(struct client_request *request, const struct protocol *protocol)
{
    struct headers *headers = &request->headers;
    /* A range of a compressed body cannot be decoded. */
    bool gzip = !protocol->stored_replies && headers_list_has(headers, "Accept-Encoding", "gzip") &&
                !headers_get(headers, "Range");

    headers_set(headers, "Accept-Encoding", gzip ? "gzip" : "identity");
}

void outgoing_set_own_headers(struct client_request *request)
{
    struct headers *headers = &request->headers;

    if (has_odd_body(request))
        headers_set(headers, "Connection", "close");
    if (!request->upgrade)
        return;
    headers_remove(headers, "Sec-WebSocket-Extensions");
    headers_set(headers, "Upgrade", "websocket");
    headers_set(headers, "Connection", "Upgrade");
}

/* To libcurl, "Name:" leaves out a header of its own, and "Name;" sends an empty one. */
static bool build_headers(struct outgoing *outgoing, const struct client_request *request,
                          struct err *err)
{
    AUTO(buf) line = {0};

    for (size_t i = 0; i < request->headers.count; i++) {
        const struct header *header = &request->headers.at[i];

        if (!header_name_is_valid(reader_of_text(header->name)) ||
            !header_value_is_valid(reader_of_text(header->value)))
            return err_set(err, ERR_MALFORMED, "check the secret and its settings",
                           "a header that chit would add is not valid in HTTP");
        buf_truncate(&line, 0);
        buf_add_text(&line, header->name);
        buf_add_text(&line, header->value[0] ? ": " : ";");
        buf_add_text(&line, header->value);
        add_line(outgoing, line.data);
    }
    add_line(outgoing, "Expect:");
    if (!headers_get(&request->headers, "Accept"))
        add_line(outgoing, "Accept:");
    if (request->upgrade)
        add_line(outgoing, "Transfer-Encoding:");
    return true;
}

static bool set_method(CURL *easy, const struct client_request *request)
{
    const char *method = request->method;
    bool upload = request->length != 0 || request->upgrade || takes_body(method);
    bool last_use = request->upgrade || has_odd_body(request);
    curl_off_t length = request->upgrade ? LENGTH_UNKNOWN : request->length;

    return !curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L) &&
           !curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, length) &&
           (!upload || !curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L)) &&
           (!text_equal(method, "HEAD") || !curl_easy_setopt(easy, CURLOPT_NOBODY, 1L)) &&
           !curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, method) &&
           !curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, (long)last_use);
}

bool outgoing_apply(struct outgoing *outgoing, const struct client_request *request, CURL *easy,
                    struct err *err)
{
    if (!build_headers(outgoing, request, err))
        return false;
    return (!curl_easy_setopt(easy, CURLOPT_HTTPHEADER, outgoing->header_lines) &&
            set_method(easy, request)) ||
           pool_option_refused(err);
}

void outgoing_drop(struct outgoing *outgoing)
{
    for (const struct curl_slist *line = outgoing->header_lines; line; line = line->next)
        explicit_bzero(line->data, strlen(line->data));
    curl_slist_free_all(MOVE(outgoing->header_lines));
    outgoing->opening_len = 0;
}
