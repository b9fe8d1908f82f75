/* Reads a GraphQL request far enough to know the top-level fields that it may run. */
#pragma once

#include "base/arena.h"
#include "base/err.h"
#include "broker/policy/core/action.h"

enum { GRAPHQL_BODY_MAX = 1 << 20 };

/* From a JSON body, one request or a batch, to the parts of an action, which `arena` owns. Every
 * operation of a document counts, whatever `operationName` selects, and every field, whatever its
 * directives. */
MUST_USE bool graphql_read_parts(struct reader body, struct arena *arena, struct action *action,
                                 struct err *err);
