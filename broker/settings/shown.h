/* The settings as a record may show them. */
#pragma once

#include "base/json.h"

/* The keys of `config` that do something, and `ca_sha256` for the certificates in `upstream`, which
 * is from settings_upstream. It may hold secrets. */
json_t *settings_in_effect(json_t *config, const json_t *upstream);
/* A copy of those settings without whatever may be a secret. */
json_t *settings_shown(json_t *in_effect);
