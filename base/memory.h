/* Allocation that cannot fail: out of memory, a process aborts. The stated limits bound what input
 * can ask for, and the store is safe under a crash, so no caller checks and none has to recover.
 * jansson allocates through here too. */
#pragma once

#include <stdlib.h>

#define NEVER_NULL __attribute__((returns_nonnull, warn_unused_result))

/* A zeroed `struct type`. */
#define NEW(type) ((struct type *)xcalloc(1, sizeof(struct type)))

_Noreturn void out_of_memory(void);
/* For what a library has allocated: aborts if `memory` is NULL, and else returns it. */
NEVER_NULL void *allocated(void *memory);

NEVER_NULL void *xmalloc(size_t size);
NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL char *xstrndup(const char *text, size_t max);
/* Gives NULL only for NULL. */
char *xstrdup(const char *text);

/* Wipes and frees memory from malloc. Accepts NULL. */
void wipe_free(void *memory);

/* A growing array; zeroed, it is empty. Its owner frees `at`. */
#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *at; /* NOLINT(bugprone-macro-parentheses): a type */                                 \
        size_t count;                                                                              \
    }
/* Appends a value. Pointers into the array do not survive this. */
#define ARRAY_ADD(array, ...)                                                                      \
    ((void)({                                                                                      \
        __auto_type array_ = (array);                                                              \
        __typeof__(*array_->at) added_ = __VA_ARGS__;                                              \
        array_->at = array_grow(array_->at, array_->count, sizeof(__typeof__(added_)));            \
        array_->at[array_->count++] = added_;                                                      \
    }))
/* Makes room for one element after `count` of them. */
NEVER_NULL void *array_grow(void *elements, size_t count, size_t size);
