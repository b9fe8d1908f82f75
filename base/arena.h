/* Owns the strings and small arrays of a struct, so that its fields can be plain pointers. All are
 * wiped and freed together. */
#pragma once

#include "base/reader.h"

/* Zeroed, it is empty. */
struct arena {
    struct arena_block *newest;
};

void arena_drop(struct arena *arena);
/* Zeroed, and aligned for pointers and 64-bit numbers. */
NEVER_NULL void *arena_alloc(struct arena *arena, size_t count, size_t size);
/* A copy that ends in NUL. */
NEVER_NULL char *arena_copy(struct arena *arena, struct reader bytes);
/* The same for a string. Gives NULL only for NULL. */
char *arena_text(struct arena *arena, const char *text);
