/* The fingerprints that the keeper has sent: of credentials that an upstream may show under a grant
 * although they did not go with the request. */
#pragma once

#include "broker/gateway/body/mask.h"

/* Has the credential of this name masked under each of the grants. It copies its arguments. */
void mask_known_add(const char *name, const char *const *grants, size_t grant_count,
                    const struct fingerprint *prints, size_t print_count);
/* NULL removes all. */
void mask_known_remove(const char *name);
/* Gives the mask the fingerprints for a grant, in place of any that it had from here. */
void mask_known_apply(struct mask *mask, const char *grant);
