#include "broker/gateway/http/client_request.h"

#include "base/text.h"

void client_request_drop(struct client_request *request)
{
    buf_drop(&request->origin);
    buf_drop(&request->path);
    buf_drop(&request->query);
    headers_drop(&request->headers);
    route_set_drop(&request->routes);
    if (request->state)
        request->free_state(request->state);
    *request = (struct client_request){0};
}

const struct origin_route *request_route(const struct client_request *request, const char *rule,
                                         size_t *cursor)
{
    while (*cursor < request->routes.list.count) {
        const struct origin_route *route = &request->routes.list.at[(*cursor)++];

        if (text_equal(route->rule, rule))
            return route;
    }
    return NULL;
}
