/* Keeps the two sides of each mirror in step during a run, and settles them after it. */
#pragma once

#include "broker/sandbox/git/carry.h"

/* One round while the agent runs: its changes go to the host, and the refs that the user has moved
 * come in. A side that has not changed costs no process. What fails is left for a later round. */
void sync_live(struct mirrors *mirrors);
/* After the run: saves each private side's state as its end. False if one could not be read; a note
 * then says where it lies. */
bool sync_read_ends(struct mirrors *mirrors);
/* The same for one. */
bool sync_read_end(struct mirrors *mirrors, struct mirror *mirror);
/* Takes the host to each mirror's end, or with CARRY_BACK to its start. On false a note says what
 * failed. *stuck is as for carry_state. */
bool sync_carry(struct mirrors *mirrors, enum carry_mode mode, bool *stuck);
/* Does for the host what git and git-lfs would have done there, once the files are in place. */
void sync_tidy(const struct mirrors *mirrors);
