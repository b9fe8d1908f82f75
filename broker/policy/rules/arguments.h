/* A rule's `arguments`: what named values of a request must be, whatever others it has. They are
 * the pairs of an http rule's query, or the arguments of a GraphQL field. */
#pragma once

#include "broker/policy/core/field.h"
#include "broker/policy/core/query_string.h"

/* Reads the object at `key` of a rule. The result is a new reference, and NULL is a failure. */
json_t *arguments_read(const struct binding *binding, const char *key, const json_t *written);
/* If they are not met, it says why in `why`, which may be NULL. */
bool arguments_allow(const json_t *wanted, const struct decoded_query *given, struct buf *why);
void arguments_describe(const json_t *wanted, struct buf *out);
