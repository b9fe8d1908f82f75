/* What becomes of the stand-ins of shield.h after a run. */
#pragma once

#include "broker/sandbox/work/work.h"

/* Moves what was checked out into empty submodules to the host, but for their `.git`. Before
 * gather_files, which then checks those files. */
void stand_ins_move_submodules(struct work *work);
/* Adds the changes to the others, and those `.git` files, as set aside. After gather_files. */
void stand_ins_gather(struct work *work);
