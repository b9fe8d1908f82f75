/* The filter that decodes gzip and deflate, so that a mask behind it sees the text. */
#pragma once

#include "broker/gateway/body/body.h"

void body_add_inflate(struct body *body);
