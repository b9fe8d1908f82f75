/* Passes a gzip file on as it is, so that its checksum holds, and cuts it short before a credential
 * that is inside. Stars cannot be written into it without changing every byte that follows. */
#pragma once

#include "broker/gateway/body/body.h"
#include "broker/gateway/body/mask.h"

enum { ARCHIVE_HELD_MAX = 4 << 20 }; /* compressed bytes that wait for the search */

/* Borrows the mask. */
void body_add_archive_search(struct body *body, const struct mask *mask);
