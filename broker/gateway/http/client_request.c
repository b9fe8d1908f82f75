#include "broker/gateway/http/client_request.h"

#include "base/text.h"

void client_request_drop(struct client_request *request)
{
    buf_drop(&request->origin);
    buf_drop(&request->path);
    buf_drop(&request->query);
    headers_drop(&request->headers);
    route_set_drop(&request->routes);
    free(request->parts);
    arena_drop(&request->arena);
}

const struct origin_route *request_route(const struct client_request *request, const char *rule,
                                         size_t *cursor)
{
    while (*cursor < request->routes.list.count) {
        const struct origin_route *route = request->routes.list.at[(*cursor)++];

        if (text_equal(route->rule, rule))
            return route;
    }
    return NULL;
}

void request_add_part(struct client_request *request, struct action_part part)
{
    struct action *action = &request->action;

    action->parts = request->parts = array_grow(request->parts, action->part_count, sizeof part);
    request->parts[action->part_count++] = part;
}

const char *lossless_copy(struct arena *arena, struct reader bytes)
{
    AUTO(buf) text = {0};

    buf_add_lossless(&text, bytes);
    return arena_copy(arena, buf_reader(&text));
}
