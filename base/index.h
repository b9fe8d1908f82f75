/* Finds a struct by a name that it holds, in logarithmic time. The index keeps the name's address,
 * so OWNER leads from there to the struct. */
#pragma once

#include "base/base.h"

/* Zeroed, it is empty. */
struct index {
    void *tree;
};

/* The name must not be in the index yet, and must stay as it is until it is removed. */
void index_add(struct index *index, char *name);
/* The address that was added, or NULL. Accepts a NULL name. */
char *index_find(const struct index *index, const char *name);
void index_remove(struct index *index, const char *name);
