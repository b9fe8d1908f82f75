/* Plain HTTP: all that no other protocol claims. Its method and URL say what it does, but for
 * WebDAV's COPY and MOVE, which name a second path in a header. */
#include "broker/gateway/http/gate.h"

#include "base/text.h"
#include "broker/gateway/protocols/protocol.h"

#define DESTINATION "Destination"

static bool http_claims(UNUSED const struct client_request *request)
{
    return true;
}

/* Object stores read or link another object by these. Each has its own form of name, which no http
 * rule can be held against. */
static bool check_no_source(const struct headers *headers, struct err *err)
{
    static const char *const sources[] = {"X-Amz-Copy-Source",
                                          "X-Amz-Rename-Source",
                                          "X-Goog-Copy-Source",
                                          "X-MS-Copy-Source",
                                          "X-MS-Rename-Source",
                                          "X-MS-File-Rename-Source",
                                          "X-Copy-From",
                                          "X-Object-Manifest",
                                          "X-Symlink-Target",
                                          "Destination-Account",
                                          NULL};

    for (size_t i = 0; i < headers->count; i++)
        if (header_name_reads_as(headers->at[i].name, sources))
            return err_set(err, ERR_UNSUPPORTED,
                           "download the object and upload it, or ask for a grant with s3 rules",
                           "the header %s names another object, which an http rule cannot judge",
                           headers->at[i].name);
    return true;
}

/* The header goes upstream in the spelling that is judged, as the path does. */
static bool read_destination(struct client_request *request, struct err *err)
{
    struct reader url = reader_trim(reader_of_text(headers_get(&request->headers, DESTINATION)));
    AUTO(buf) path = {0};
    AUTO(buf) spelt = {0};

    if (headers_count(&request->headers, DESTINATION) > 1)
        return err_set(err, ERR_MALFORMED, "send it once", DESTINATION " is repeated");
    if (!gate_settle_url(url, request->origin.data, &path, err))
        return err_prefix(err, DESTINATION);
    buf_printf(&spelt, "%s%s", reader_peek(&url) == '/' ? "" : request->origin.data, path.data);
    headers_set(&request->headers, DESTINATION, buf_text(&spelt));
    request->action.http.destination = arena_text(&request->arena, path.data);
    return true;
}

static enum parse_state http_read(struct client_request *request, struct err *err)
{
    bool has_destination =
        TEXT_IN(request->method, "COPY", "MOVE") && headers_get(&request->headers, DESTINATION);

    if (!check_no_source(&request->headers, err) ||
        (has_destination && !read_destination(request, err)))
        return READ_FAILED;
    request->action.http.upgrade = request->upgrade;
    request->action.http.has_body = request->length != 0;
    return READ_DONE;
}

const struct protocol protocol_http = {.name = "http", .claims = http_claims, .read = http_read};
