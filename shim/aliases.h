/* Finds the other paths to a directory. proc(5) describes mountinfo. */
#pragma once

#include "base/buf.h"

/* Refuses if a mount in `table`, as /proc/self/mountinfo has it, shows the directory `dir` or part
 * of it by another path. */
MUST_USE bool mounts_check_sole_path(const struct buf *table, const char *dir, struct err *err);
