/* After a run: lists the files that it changed, with a copy of each from before and after. */
#pragma once

#include "broker/sandbox/work/work.h"

/* Fills work->files. Whatever the host would obey is taken out of the checkout; admit.h brings back
 * what turns out to be harmless. An area that fails gets a note. */
void gather_files(struct work *work);
