/* Puts what a run did to git into words, for `chit diff` and the closing summary. */
#pragma once

#include "broker/sandbox/work/work.h"

/* Fills work->history and work->commits, and writes COMMITS_PATCH. For after gather_files. */
void chronicle_write(struct work *work);
