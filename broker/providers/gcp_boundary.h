/* Google's credential access boundary for a grant's Cloud Storage rules. */
#pragma once

#include "base/json.h"

/* Appends the `options` of a token exchange, as JSON; nothing if no rule is for Cloud Storage.
 * Fails if only some are, as a downscoped token works nowhere else. */
MUST_USE bool gcp_boundary(const json_t *bound, struct buf *options, struct err *err);
