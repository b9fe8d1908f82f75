/* The filter that masks the frames of a WebSocket server. A credential may be split over the
 * fragments of a message but not over two messages, so the end of a message is never held back.
 * A frame that comes in pieces leaves as fragments, which RFC 6455 lets an intermediary do. */
#pragma once

#include "broker/gateway/body/body.h"
#include "broker/gateway/body/mask.h"

/* The mask is borrowed, and may change while the body passes. */
void body_add_frame_mask(struct body *body, const struct mask *mask);
