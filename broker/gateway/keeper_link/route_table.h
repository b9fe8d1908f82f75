/* What the keeper has said about how to read this task's requests; see scope_routes. */
#pragma once

#include "base/json.h"

/* Keeps a reference. NULL forgets them. */
void routes_set(json_t *routes);
/* A new array of the routes whose origin pattern matches, or NULL without memory. */
json_t *routes_for(const char *origin);
