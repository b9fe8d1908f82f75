/* How two versions of a template's document differ. */
#pragma once

#include "base/json.h"

/* [{"key", "removed": [values], "added": [values]}], comparing lists entry by entry. */
json_t *template_difference(const json_t *before, const json_t *after);
