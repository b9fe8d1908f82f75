/* A task's own certificate authority. The keeper makes it; the gateway signs leaves with it. */
#pragma once

#include "base/arena.h"
#include "base/err.h"

struct ca_pem {
    const char *cert, *key;
};

/* P-256, fit for strict X.509 checks, and valid past `expires_at` (Unix ms). */
MUST_USE bool ca_create(const char *task, int64_t expires_at, struct arena *arena,
                        struct ca_pem *out, struct err *err);
