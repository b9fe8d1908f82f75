/* Finds files in the mounts that look like secrets, by schemas/sandbox/secrets.json. The search is
 * bounded, so it helps the person and guarantees nothing. */
#pragma once

#include "broker/sandbox/hide.h"

struct likely_secret {
    const char *path; /* absolute, and fit for --hide */
    const char *what; /* such as "a private key" */
};

struct likely_secrets {
    ARRAY(struct likely_secret) list; /* by mount, and in each the shallowest first */
    struct arena strings;
};

/* Searches the user's own mounts as the sandbox would see them, so it finds nothing that is hidden
 * already. It leaves out what --show names. */
struct likely_secrets likely_secrets_find(const struct layout *layout, const struct hiding *hiding);
void likely_secrets_drop(struct likely_secrets *secrets);
/* Names the first few, and the flags that hide or accept them. */
void likely_secrets_warn(const struct layout *layout, const struct likely_secrets *secrets);
