/* The fingerprints that the keeper has sent: of credentials that an upstream may show under a grant
 * although they did not go with the request. */
#pragma once

#include "broker/gateway/body/mask.h"
#include "broker/wire/message.h"

/* Copies the credentials. They replace those of the same names or, if the list is `whole`, all. */
void mask_known_update(const struct routing *routing, bool whole);
/* Gives the mask the fingerprints for a grant, in place of any that it had from here. */
void mask_known_apply(struct mask *mask, const char *grant);
