/* A graphql rule's `select`: which fields may stand below its top-level ones. */
#pragma once

#include "broker/policy/core/field.h"

/* Reads the rule's `select`. The result is a new reference, and NULL is a failure. */
json_t *select_read(const struct binding *binding);
/* `selection` is as in graphql_outline.h, and stands below `field`. `why` may be NULL. */
bool select_allows(const json_t *select, const char *field, const char *selection, struct buf *why);
