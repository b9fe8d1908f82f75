/* What the sandbox knows of other tools: the files of schemas/sandbox, compiled in. */
#pragma once

#include "base/err.h"

/* Parses schemas/sandbox/NAME.json. A missing or malformed file is a fault of the build, and
 * aborts. */
NEVER_NULL json_t *embedded_load(const char *name);
