/* GraphQL over HTTP. One path serves every operation, so the body is what is judged. */
#include "broker/policy/rules/graphql_document.h"

#include "broker/gateway/protocols/protocol.h"

static bool graphql_claims(const struct client_request *request)
{
    return request_is_at_endpoint(request, "graphql");
}

static enum parse_state graphql_read(struct client_request *request, struct err *err)
{
    if (!request_posts_json(request)) {
        err_set(err, ERR_UNSUPPORTED, "POST the query with Content-Type: application/json",
                "chit reads GraphQL only as uncompressed JSON in a POST");
        return READ_FAILED;
    }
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
