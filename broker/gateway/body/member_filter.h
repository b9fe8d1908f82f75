/* Overwrites the string value of a JSON member with as many stars. It looks for "NAME": wherever
 * that stands and does not parse, so it also works in JSONP and in a stream of documents. */
#pragma once

#include "broker/gateway/body/body.h"

void body_add_member_mask(struct body *body, const char *name);
