#include "broker/gateway/protocols/protocol.h"

#include "base/text.h"

static const struct protocol *const protocols[] = {&protocol_s3, &protocol_aws, &protocol_git,
                                                   &protocol_graphql};

const struct protocol *protocol_for(const struct client_request *request)
{
    for (size_t i = 0; i < COUNT(protocols); i++)
        if (protocols[i]->claims(request))
            return protocols[i];
    return &protocol_http;
}

void client_request_drop(struct client_request *request)
{
    buf_drop(&request->origin);
    buf_drop(&request->path);
    buf_drop(&request->query);
    buf_drop(&request->body);
    headers_drop(&request->headers);
    json_decref(request->routes);
    json_decref(request->notes);
    *request = (struct client_request){0};
}

const json_t *request_route(const struct client_request *request, const char *rule, size_t *cursor)
{
    while (*cursor < json_array_size(request->routes)) {
        const json_t *route = json_array_get(request->routes, (*cursor)++);
        if (text_equal(json_get_string(route, "rule"), rule))
            return route;
    }
    return NULL;
}

json_t *request_action(const struct client_request *request, const struct protocol *protocol)
{
    json_auto_t *action =
        json_pack("{s:s, s:s, s:s, s:s}", "type", protocol->name, "origin", request->origin.data,
                  "method", request->method, "path", request->path.data);

    if (request->query.len &&
        json_object_set_new(action, "query", json_string(request->query.data)) != 0)
        return NULL;
    return MOVE(action);
}

bool action_set(json_t *action, const char *key, json_t *value, struct err *err)
{
    return json_object_set_new(action, key, value) == 0 || err_no_memory(err);
}

void refusal_json(const struct err *err, struct refusal *refusal)
{
    json_auto_t *problem = err_to_problem(err);
    AUTO_FREE char *text = text_format("chit: %s (hint: %s)", err->message, err->hint);

    refusal->content_type = "application/problem+json";
    if (json_object_set_new(problem, "message", json_text(text)) != 0 ||
        json_object_set_new(problem, "error", json_text(text)) != 0)
        refusal->body.failed = true;
    buf_add_json(&refusal->body, problem);
    buf_add_char(&refusal->body, '\n');
}

void refusal_text(const struct err *err, struct refusal *refusal)
{
    refusal->content_type = "text/plain; charset=utf-8";
    buf_add_text(&refusal->body, "chit: ");
    buf_add_printable(&refusal->body, err->message);
    buf_add_text(&refusal->body, "\nhint: ");
    buf_add_printable(&refusal->body, err->hint);
    buf_add_char(&refusal->body, '\n');
}
