/* The filter that overwrites credentials in a body. */
#pragma once

#include "broker/gateway/body/body.h"
#include "broker/gateway/body/mask.h"

/* The mask is borrowed, and may change while the body passes. */
void body_add_mask(struct body *body, const struct mask *mask);
/* For a body that no mask can search, because there is nothing to mask. It fails if that changes.
 */
void body_add_mask_guard(struct body *body, const struct mask *mask);
