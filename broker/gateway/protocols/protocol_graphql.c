/* GraphQL over HTTP. One path serves every operation, so the body is what is judged. */
#include "broker/policy/rules/graphql_document.h"

#include "base/text.h"
#include "broker/gateway/protocols/protocol.h"
#include "broker/gateway/protocols/seen_ids.h"
#include "broker/policy/rules/graphql_outline.h"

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
    request->only_reads = true;
    for (size_t i = 0; i < request->action.part_count; i++)
        request->only_reads &= text_equal(request->action.parts[i].op, "query");
    const struct id_lookup ids = {seen_id_owner, request->origin.data};
    json_auto_t *outline = graphql_outline(request->body, &ids, &request->arena, &request->action);
    AUTO(buf) text = {0};

    /* As text, the request's arena can own it. */
    if (buf_add_json(&text, outline))
        request->state = (void *)arena_text(&request->arena, text.data);
    return READ_DONE;
}

static void graphql_edit_reply(const struct client_request *request, UNUSED struct reply *reply,
                               struct stream *stream, UNUSED const struct follow_source *source)
{
    if (!stream->permit.replies.ids_of || !request->state)
        return;
    json_auto_t *outline = allocated(json_loads(request->state, 0, NULL));
    body_add_id_notes(&stream->down, request->origin.data, &stream->permit, outline);
}

const struct protocol protocol_graphql = {
    .name = "graphql",
    .body_max = GRAPHQL_BODY_MAX,
    .claims = graphql_claims,
    .read = graphql_read,
    .edit_reply = graphql_edit_reply,
};
