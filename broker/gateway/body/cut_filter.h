/* The filter that passes one stretch of a body. */
#pragma once

#include "broker/gateway/body/body.h"

/* Drops `skip` bytes, passes `keep` and drops the rest. */
void body_add_cut(struct body *body, uint64_t skip, uint64_t keep);
