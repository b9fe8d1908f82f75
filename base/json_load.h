/* Parsing JSON text when memory runs out. If its token buffer cannot grow, jansson 2.14 carries on
 * without the character: it then misreads the text, or runs past the end of a string. */
#pragma once

#include "base/reader.h"

#include <jansson.h>

/* jansson's allocator, which base_init installs. */
void *json_allocate(size_t size);

/* json_loadb, refusing repeated keys. After a failed allocation it gives NULL, and the code of
 * *fault is json_error_out_of_memory. */
json_t *json_load(struct reader in, json_error_t *fault);
