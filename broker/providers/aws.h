/* The parts of the `aws` kind. aws.c joins them and calls STS. */
#pragma once

#include "base/json.h"

enum { AWS_POLICY_MAX = 2048 }; /* STS's own limit */

/* Reads JSON, a credentials file or the console's CSV into {"access_key_id", "secret_access_key",
 * "session_token"?}. `profile` picks a section of a credentials file, and may be NULL. */
MUST_USE bool aws_keys_parse(struct reader input, const char *profile, json_t **material,
                             struct err *err);

/* Refuses a scope that a session policy cannot express, or that hands out credentials unasked. */
MUST_USE bool aws_policy_check(const json_t *bound, const char *region, struct err *err);
/* Appends the session policy: the rules of `bound`, and a Deny of everything from `deadline` on.
 * With no `bound` it allows nothing of use. */
MUST_USE bool aws_policy_write(const json_t *bound, const char *region, int64_t deadline,
                               struct buf *out, struct err *err);

/* What matters in a reply of STS, as strings: AccessKeyId, SecretAccessKey, SessionToken,
 * Expiration and Arn, or Code and Message. Empty for a reply that is not XML; NULL without memory.
 */
json_t *aws_sts_fields(struct reader reply);
