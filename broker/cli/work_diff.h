/* Prints a run's work for `chit diff`. */
#pragma once

#include "broker/sandbox/work/work.h"

/* The commits, then the files as a patch that `git apply` takes, or with `stat` as a table. */
MUST_USE bool diff_print(const struct work *work, bool stat, struct err *err);
