#include "tests/support/failing_alloc.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void __real_free(void *memory);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t size);
char *__wrap_strdup(const char *text);
char *__wrap_strndup(const char *text, size_t max);
int __wrap_vasprintf(char **out, const char *fmt, va_list args);
int __wrap___vasprintf_chk(char **out, int flag, const char *fmt, va_list args);
void __wrap_free(void *memory);

static size_t countdown; /* the allocation that brings it to 0 fails */
static long live;

static bool must_fail(void)
{
    if (countdown == 0 || --countdown > 0)
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *memory)
{
    live += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t size)
{
    return must_fail() ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return must_fail() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *memory, size_t size)
{
    if (!memory)
        return __wrap_malloc(size);
    return must_fail() ? NULL : __real_realloc(memory, size);
}

char *__wrap_strndup(const char *text, size_t max)
{
    size_t len = strnlen(text, max);
    char *copy = __wrap_calloc(1, len + 1);

    return copy ? memcpy(copy, text, len) : NULL;
}

char *__wrap_strdup(const char *text)
{
    return __wrap_strndup(text, strlen(text));
}

__attribute__((format(printf, 2, 0))) int __wrap_vasprintf(char **out, const char *fmt,
                                                           va_list args)
{
    va_list again;

    va_copy(again, args);
    size_t size = (size_t)vsnprintf(NULL, 0, fmt, again) + 1;
    va_end(again);
    *out = __wrap_malloc(size);
    return *out ? vsnprintf(*out, size, fmt, args) : -1;
}

__attribute__((format(printf, 3, 0))) int __wrap___vasprintf_chk(char **out, int flag,
                                                                 const char *fmt, va_list args)
{
    (void)flag;
    return __wrap_vasprintf(out, fmt, args);
}

void __wrap_free(void *memory)
{
    live -= memory != NULL;
    __real_free(memory);
}

size_t fail_each_allocation(bool (*attempt)(void *context), void *context)
{
    for (size_t round = 1;; round++) {
        long before = live;

        countdown = round;
        bool right = attempt(context);
        bool one_failed = countdown == 0;
        countdown = 0;
        if (live != before)
            fail_msg("%ld blocks leak when allocation %zu fails", live - before, round);
        if (one_failed)
            continue;
        if (!right)
            fail_msg("no right result, though no allocation failed");
        return round;
    }
}
