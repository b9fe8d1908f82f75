/* Absolute paths without dot segments, as text. */
#pragma once

#include "base/err.h"

/* What follows `dir` in `path`: "" or "/...". NULL if the path lies elsewhere. */
const char *path_within(const char *path, const char *dir);
/* A new string: `path` if it is absolute, else below `base`. "~" and "~/..." lie below `home`.
 * It keeps dot segments. */
char *path_join(const char *base, const char *home, const char *path);
/* Removes dot segments and repeated slashes, in place and without looking at the disk. */
void path_tidy(char *path);
/* Cuts off the last segment. False for the root. */
bool path_up(char *path);
