/* Query strings, and the `query` of an http rule: {"key": [patterns]}. */
#pragma once

#include "broker/policy/core/model.h"

/* Fills in the action's `pairs` and `query_unclear`. */
MUST_USE bool query_read(struct action *action, struct err *err);
MUST_USE bool query_parse_rule(const struct binding *binding, const json_t *written, json_t *normal,
                               struct err *err);
/* Every key is listed and every value matches. A key that is absent counts as empty. */
bool query_allows(const json_t *wanted, const struct action *action);
/* Every listed key has a value that matches, each in any spelling. Unless `all_required`, a key
 * that may be empty need not. */
bool query_might_match(const json_t *wanted, bool all_required, const struct action *action);
/* The decoded names, each once. */
json_t *query_keys(const struct action *action);
void query_describe(const json_t *wanted, struct buf *out);
