/* What every file uses: attributes, cleanup helpers, and the C library's memory and strings. */
#pragma once

#include "base/memory.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define MUST_USE __attribute__((warn_unused_result))
#define UNUSED __attribute__((unused)) /* a parameter that a callback has no need of */
#define PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#define COUNT(array) (sizeof(array) / sizeof(__typeof__((array)[0])))

/* The struct of which `pointer` is the address of `member`. */
#define OWNER(pointer, type, member)                                                               \
    ((struct type *)(void *)((char *)(pointer)-offsetof(struct type, member)))

/* `AUTO(thing) *t = NULL;` and `AUTO(buf) b = {0};` call thing_drop(&t) at the end of the scope. */
#define AUTO(type) __attribute__((cleanup(type##_drop))) struct type
#define AUTO_FREE __attribute__((cleanup(free_drop)))
#define AUTO_WIPE __attribute__((cleanup(wipe_drop)))
#define AUTO_CLOSE __attribute__((cleanup(fd_drop)))

/* Hands a pointer or a descriptor over, so that its cleanup does nothing. */
#define MOVE(p)                                                                                    \
    ({                                                                                             \
        __auto_type moved_ = (p);                                                                  \
        (p) = NULL;                                                                                \
        moved_;                                                                                    \
    })
#define MOVE_FD(fd)                                                                                \
    ({                                                                                             \
        int moved_ = (fd);                                                                         \
        (fd) = -1;                                                                                 \
        moved_;                                                                                    \
    })

/* First call of every program: fills descriptors 0 to 2, starts libsodium, makes jansson wipe,
 * ignores SIGPIPE. */
void base_init(void);
/* For a process that holds secrets: no core file, no ptrace or /proc access by the same user. */
MUST_USE bool base_forbid_dumps(void);

void free_drop(void *slot);
void wipe_drop(void *slot);
void fd_drop(int *slot);
