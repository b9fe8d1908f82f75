/* What a template opens beyond its rules, such as a service that contacts any host on request. */
#pragma once

#include "base/json.h"

/* The template's `caution`, and that of each parameter which has no value in `values`, as a new
 * string; NULL if there is none. `values` is NULL where the template is not bound. */
json_t *template_caution(const json_t *document, const json_t *values);
