/* The built-in templates, which the build compiles in from schemas/templates. */
#pragma once

#include "base/json.h"

/* The documents by name, each complete in itself; a new reference. */
json_t *template_builtins(void);
