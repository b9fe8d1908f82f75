/* A task's own certificate authority. The keeper makes it; the gateway signs leaves with it. */
#pragma once

#include "base/err.h"

/* {"cert", "key"} in PEM: P-256, fit for strict X.509 checks, and valid past `expires_at` (Unix
 * ms). */
MUST_USE bool ca_create(const char *task, int64_t expires_at, json_t **out, struct err *err);
