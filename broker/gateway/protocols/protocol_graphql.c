/* GraphQL over HTTP. One path serves every operation, so the body is what is judged. */
#include "broker/policy/rules/graphql_document.h"

#include "base/text.h"
#include "broker/gateway/protocols/protocol.h"
#include "broker/policy/core/pattern.h"

static bool graphql_claims(const struct client_request *request)
{
    size_t cursor = 0;

    for (const struct origin_route *route; (route = request_route(request, "graphql", &cursor));)
        if (route->subject && pattern_matches(route->subject, request->path.data))
            return true;
    return false;
}

/* Read as a form, or in another charset, the same bytes could hold another query. */
static bool is_utf8_json(const char *content_type)
{
    struct reader rest = reader_of_text(content_type), type;

    return reader_field(&rest, ';', &type) &&
           reader_is_nocase(reader_trim(type), "application/json") &&
           (rest.left == 0 || reader_is_nocase(reader_trim(rest), "charset=utf-8"));
}

static bool check_form(const struct client_request *request, struct err *err)
{
    return (text_equal(request->method, "POST") &&
            is_utf8_json(headers_get(&request->headers, "Content-Type")) &&
            !headers_get(&request->headers, "Content-Encoding")) ||
           err_set(err, ERR_UNSUPPORTED, "POST the query with Content-Type: application/json",
                   "chit reads GraphQL only as uncompressed JSON in a POST");
}

static enum parse_state graphql_read(struct client_request *request, struct err *err)
{
    if (!check_form(request, err))
        return READ_FAILED;
    if (!request->body_complete)
        return READ_MORE;
    if (!graphql_read_parts(request->body, &request->arena, &request->action, err))
        return READ_FAILED;
    return READ_DONE;
}

const struct protocol protocol_graphql = {
    .name = "graphql",
    .body_max = GRAPHQL_BODY_MAX,
    .claims = graphql_claims,
    .read = graphql_read,
};
