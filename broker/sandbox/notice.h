/* What the person should know of a sandbox, and that does not stop it. */
#pragma once

#include "broker/sandbox/layout.h"

/* Prints "chit: " and one line to standard error, safe for a terminal. */
PRINTF(1, 2) void notice(const char *fmt, ...);
/* A path of the host as one would type it into a shell in the working directory, from malloc. */
NEVER_NULL char *notice_path(const struct layout *layout, const char *path);
