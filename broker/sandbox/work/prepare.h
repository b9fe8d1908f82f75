/* All that is done to a checkout before a run, and to the sandbox for its sake. */
#pragma once

#include "broker/sandbox/layout.h"
#include "broker/sandbox/work/work.h"

/* Gives the layout its private git directories and stand-ins, takes the snapshots, and saves. */
MUST_USE bool work_prepare(struct work *work, struct layout *layout, const char *bwrap,
                           struct err *err);
