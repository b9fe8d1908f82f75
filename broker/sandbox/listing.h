/* Names with values, sorted: the state of a git directory or of a checkout's files. It stays quick
 * at a million names, and two listings are compared in one pass. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"

struct listed {
    const char *name, *value;
    size_t order; /* in which it was put */
};

/* Zeroed, it is empty. */
struct listing {
    ARRAY(struct listed) items;
    struct arena arena;
};

void listing_drop(struct listing *listing);
/* Both strings are copied, and NULL for a value removes the name. The last value put counts. Call
 * listing_sort before any function below. */
void listing_put(struct listing *listing, const char *name, const char *value);
void listing_sort(struct listing *listing);

/* NULL if the name is not there. */
const struct listed *listing_find(const struct listing *listing, const char *name);
const char *listing_get(const struct listing *listing, const char *name);

MUST_USE bool listing_save(const struct listing *listing, const char *dir, const char *name,
                           struct err *err);
MUST_USE bool listing_load(const char *dir, const char *name, struct listing *out, struct err *err);

/* The strings are the listings' own. A value is NULL where the name is missing. */
struct difference {
    const char *name, *before, *after;
};

struct differences {
    ARRAY(struct difference) list;
};

struct differences listing_compare(const struct listing *before, const struct listing *after);
void differences_drop(struct differences *differences);
/* Whether two values are equal, or both missing. */
bool values_match(const char *a, const char *b);
