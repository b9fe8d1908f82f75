/* All that a GraphQL request asks for: the arguments of its top-level fields, and every field below
 * them. A rule's `arguments` and `select` are held against this. */
#pragma once

#include "base/arena.h"
#include "base/json.h"
#include "broker/policy/core/action.h"

/* In a part's `arguments`, the start of the key that says where an id was seen. */
#define ID_MARK "@"

/* Says of what an id is, or gives NULL. */
struct id_lookup {
    const char *(*find)(const char *origin, const char *id);
    const char *origin;
};

/* After graphql_read_parts has accepted the same body: gives each part its `arguments` and its
 * `selection`. They stay NULL if the request is too large or too odd to be outlined.
 *
 * `arguments` has one line for each time that the field is asked for, written as a query string,
 * such as "input.id=7&draft=true". `selection` is like "a b{c d}", without aliases or fragments.
 *
 * Returns NULL, or a new tree of every operation together. Each of its members is "KEY:FIELD",
 * where KEY is the field's name in the reply, and holds the tree below that field. */
json_t *graphql_outline(struct reader body, const struct id_lookup *ids, struct arena *arena,
                        struct action *action);
