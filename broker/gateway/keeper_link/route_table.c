#include "broker/gateway/keeper_link/route_table.h"

#include "broker/policy/policy.h"

static json_t *task_routes;

void routes_set(json_t *routes)
{
    json_incref(routes);
    json_decref(task_routes);
    task_routes = routes;
}

json_t *routes_for(const char *origin)
{
    json_auto_t *matching = json_array();
    json_t *route;
    size_t i;

    json_array_foreach (task_routes, i, route) {
        const char *pattern = json_get_string(route, "origin");
        if (pattern && origin_matches(pattern, origin) && json_array_append(matching, route) != 0)
            return NULL;
    }
    return MOVE(matching);
}
