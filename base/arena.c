#include "base/arena.h"

#include <sys/param.h>

enum { FIRST_BLOCK = 256, LARGEST_BLOCK = 64 << 10 };

struct arena_block {
    struct arena_block *older;
    size_t size, used;
    char bytes[];
};

void arena_drop(struct arena *arena)
{
    for (struct arena_block *block; (block = arena->newest); wipe_free(block))
        arena->newest = block->older;
}

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    struct arena_block *block = arena->newest;

    if (size && count > SIZE_MAX / 4 / size)
        out_of_memory();
    size_t len = roundup(count * size, sizeof(uint64_t));
    if (!block || len > block->size - block->used) {
        size_t room = MAX(len, block ? MIN(2 * block->size, LARGEST_BLOCK) : FIRST_BLOCK);

        block = xmalloc(sizeof *block + room);
        *block = (struct arena_block){.older = arena->newest, .size = room};
        arena->newest = block;
    }
    block->used += len;
    return memset(block->bytes + block->used - len, 0, len);
}

char *arena_copy(struct arena *arena, struct reader bytes)
{
    char *copy = arena_alloc(arena, bytes.left + 1, 1);

    return bytes.left ? memcpy(copy, bytes.at, bytes.left) : copy;
}

char *arena_text(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, reader_of_text(text)) : NULL;
}
