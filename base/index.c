#include "base/index.h"

#include <search.h>

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

void index_add(struct index *index, char *name)
{
    if (!tsearch(name, &index->tree, compare))
        out_of_memory();
}

char *index_find(const struct index *index, const char *name)
{
    char **found = name ? tfind(name, &index->tree, compare) : NULL;

    return found ? *found : NULL;
}

void index_remove(struct index *index, const char *name)
{
    (void)tdelete(name, &index->tree, compare);
}
