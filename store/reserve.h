/* Room for a full disk. Starting the broker, stopping it and archiving all have to write before
 * they can free anything, so a file beside the store holds some of the disk back for them. Ordinary
 * records never get that room: it is released for one step, and taken back at once. */
#pragma once

#include "store/store.h"

/* Gives the reserve's room to the file system, and empties the WAL into it. No transaction may be
 * open. If the store is closed in this state, that takes the room back. */
void reserve_release(struct store *store);
/* Takes back as much of it as is still free. */
void reserve_reclaim(struct store *store);

/* How many pages store_shrink could give back. */
MUST_USE bool store_spare_pages(struct store *store, int64_t *out, struct err *err);
/* Inside a transaction: shortens the file by up to this many unused pages, at least one. */
MUST_USE bool store_shrink(struct store *store, int64_t pages, struct err *err);
/* After an archive, with no transaction open: gives the disk what was freed. If that is still
 * nearly full, half of its room goes to the reserve and half is left for new records. */
void store_share_room(struct store *store);

/* For store/ only. */

void reserve_create(const char *path);
/* Now and then, grows a reserve that is short, if the disk has room again. */
void reserve_top_up(struct store *store);
