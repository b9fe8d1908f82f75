#include "base/json_load.h"

#include <stdio.h>
#include <stdlib.h>

struct load {
    void *spare; /* large enough for any token */
    size_t spare_size;
    bool failed;
};

static _Thread_local struct load *loading;

/* The token buffer starts at 16 bytes and doubles. jansson copes with any other failure. */
static bool may_be_token_buffer(size_t size)
{
    return size > 16 && size <= loading->spare_size && (size & (size - 1)) == 0;
}

void *json_allocate(size_t size)
{
    if (!loading)
        return malloc(size);
    /* After one failure all that may fail does, which ends the parse at the current token. */
    bool vital = may_be_token_buffer(size);
    void *memory = vital || !loading->failed ? malloc(size) : NULL;
    loading->failed |= !memory;
    if (memory || !vital)
        return memory;
    if (!loading->spare) {
        (void)fputs("chit: out of memory\n", stderr);
        abort();
    }
    return MOVE(loading->spare);
}

json_t *json_load(struct reader in, json_error_t *fault)
{
    struct load load = {.spare_size = 2 * in.left + 64};
    json_t *value = NULL;

    load.spare = malloc(load.spare_size);
    load.failed = !load.spare;
    loading = &load;
    if (!load.failed)
        value = json_loadb((const char *)in.at, in.left, JSON_REJECT_DUPLICATES, fault);
    loading = NULL;
    free(load.spare);
    if (!load.failed)
        return value;
    json_decref(value);
    *fault = (json_error_t){0};
    fault->text[JSON_ERROR_TEXT_LENGTH - 1] = json_error_out_of_memory; /* see json_error_code */
    return NULL;
}
