/* An access key, in each form that AWS and MinIO hand it out. No error quotes the input. */
#pragma once

#include "base/json.h"

/* Reads JSON, a credentials file or the console's CSV into {"access_key_id", "secret_access_key",
 * "session_token"?}. `profile` picks a section of a credentials file, and may be NULL. */
MUST_USE bool aws_keys_parse(struct reader input, const char *profile, json_t **material,
                             struct err *err);
