/* What the kind `aws` offers beyond its row, for tests and fuzzers. */
#pragma once

#include "base/json.h"

/* What matters in a reply of STS, as strings: AccessKeyId, SecretAccessKey, SessionToken,
 * Expiration and Arn, or Code and Message. Empty for a reply that is not XML. */
json_t *aws_sts_fields(struct reader reply);
