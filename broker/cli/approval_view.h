/* One pending approval, as the person who decides sees it. */
#pragma once

#include <jansson.h>

void approval_show(const json_t *approval);
