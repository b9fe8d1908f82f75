/* Tells whether one file looks like a secret. schemas/sandbox/secrets.json has the patterns. */
#pragma once

#include "base/base.h"

struct secret_kinds;

NEVER_NULL struct secret_kinds *secret_kinds_load(void);
void secret_kinds_drop(struct secret_kinds **slot);

/* Whether a directory, by its absolute path, is not worth searching. */
bool secret_kinds_skip(const struct secret_kinds *kinds, const char *path);
/* A quick test of a file's name alone. If it is false, secret_kinds_judge would give NULL. */
bool secret_kinds_suspect(const struct secret_kinds *kinds, const char *name);
/* What the file called `path` seems to hold, or NULL. Its contents are read from `real`. */
const char *secret_kinds_judge(struct secret_kinds *kinds, const char *path, const char *real);
