/* What a rule type's `can_match` and `warn` work with. review/warnings.c calls those hooks. */
#pragma once

#include "broker/policy/core/rule.h"

struct lint {
    const struct scope *scope;
    json_t *warnings; /* sentences */
};

/* Adds a sentence, which starts with the rule's place unless `rule` is NULL. */
PRINTF(3, 4) void lint_warn(struct lint *lint, const struct rule *rule, const char *fmt, ...);
/* Whether the scope allows a request, in the words of request_parse, with an unlikely name in the
 * place of each wildcard. */
PRINTF(2, 3) bool lint_tries(const struct scope *scope, const char *fmt, ...);
