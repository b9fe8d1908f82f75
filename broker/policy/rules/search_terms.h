/* Searches in the manner of forges: words, "phrases", qualifier:value, NOT, OR and parentheses. */
#pragma once

#include "base/json.h"

/* Whether the search has `term` where it limits every result, and nowhere else one of the texts in
 * the list `never`. Whatever a server might read in another way is refused. */
bool search_is_confined(const char *search, const char *term, const json_t *never);
