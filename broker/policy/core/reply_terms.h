/* A template's `replies`: what the gateway hides, changes and remembers of an origin's replies. */
#pragma once

#include "broker/policy/core/field.h"

/* Puts its normal form, if the template has the key, into `bound`. */
MUST_USE bool reply_terms_read(const struct binding *top, json_t *bound);
/* That form if it is for this origin, or NULL. */
const json_t *reply_terms_for(const json_t *bound, const char *origin);
