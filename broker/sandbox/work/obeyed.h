/* The files of a checkout that the host's tools obey unasked, from schemas/sandbox/obeyed.json. */
#pragma once

#include "base/base.h"

/* Whether a file at this relative path is one, or could lead to one if it is a link. */
bool obeyed_matches(const char *path);
/* Whether it is of a kind that people do not commit, so that being committed vouches for nothing.
 */
bool obeyed_is_personal(const char *path);
/* Whether the path lies in a directory of installed dependencies, or is one. Packages bring such
 * files along, and nobody works there. */
bool obeyed_in_dependencies(const char *path);
