/* The fingerprints that the keeper has sent: of credentials that an upstream may show under a grant
 * although they did not go with the request. broker/keeper/mask_list.h has the message. */
#pragma once

#include "broker/gateway/body/mask.h"

/* Also brings the masks of the transfers under way up to date. NULL changes nothing. */
void mask_known_update(const json_t *list);
/* Gives the mask those for a grant, in place of any that it had. */
void mask_known_apply(struct mask *mask, const char *grant);
