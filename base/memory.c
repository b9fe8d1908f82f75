#include "base/memory.h"

#include <malloc.h>
#include <string.h>
#include <unistd.h>

void out_of_memory(void)
{
    static const char line[] = "chit: out of memory\n  hint: check the memory limits\n";

    (void)!write(STDERR_FILENO, line, sizeof line - 1);
    abort();
}

void *allocated(void *memory)
{
    if (!memory)
        out_of_memory();
    return memory;
}

void *xmalloc(size_t size)
{
    return allocated(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return allocated(calloc(count ? count : 1, size));
}

char *xstrndup(const char *text, size_t max)
{
    return allocated(strndup(text, max));
}

char *xstrdup(const char *text)
{
    return text ? allocated(strdup(text)) : NULL;
}

void wipe_free(void *memory)
{
    if (!memory)
        return;
    explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

void *array_grow(void *elements, size_t count, size_t size)
{
    /* The capacity is the next power of two, so it need not be stored. */
    if (count & (count - 1))
        return elements;
    return allocated(reallocarray(elements, count ? 2 * count : 1, size));
}
