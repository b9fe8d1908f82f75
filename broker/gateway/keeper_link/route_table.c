#include "broker/gateway/keeper_link/route_table.h"

#include "base/arena.h"
#include "broker/policy/core/origin.h"

#include <stdlib.h>

struct route_table {
    size_t users;
    struct arena arena;
};

static struct route_set current;

void route_set_drop(struct route_set *set)
{
    if (set->table && --set->table->users == 0) {
        arena_drop(&set->table->arena);
        free(set->table);
    }
    free(set->list.at);
    *set = (struct route_set){0};
}

void routes_clear(void)
{
    route_set_drop(&current);
    current.table = NEW(route_table);
    current.table->users = 1;
}

void routes_add(const struct origin_route *route)
{
    struct arena *arena = &current.table->arena;

    if (!route->origin)
        return;
    ARRAY_ADD(&current.list, (struct origin_route){
                                 arena_text(arena, route->origin), arena_text(arena, route->rule),
                                 arena_text(arena, route->header), arena_text(arena, route->path),
                                 arena_text(arena, route->service),
                                 arena_text(arena, route->bucket), route->bucket_in_host});
}

struct route_set routes_for(const char *origin)
{
    struct route_set set = {.table = current.table};

    for (size_t i = 0; i < current.list.count; i++)
        if (origin_matches(current.list.at[i].origin, origin))
            ARRAY_ADD(&set.list, current.list.at[i]);
    if (set.table)
        set.table->users++;
    return set;
}
