/* Other tools' wildcards, such as {id}, :id and [a-z]. chit would match one letter for letter, so
 * a deny rule with one would refuse nothing. */
#pragma once

#include "base/json.h"

/* Where a text stands, which decides what is a real name there and what is surely a slip. */
enum foreign_field {
    IN_PATH = 1,
    IN_NAME = 2,  /* a repository or a ref */
    IN_MATCH = 4, /* of a parameter, whose values have few marks */
    IN_PREFIX = 8,
    IN_VALUE = 16, /* of a query, which may be JSON or a search: only the whole of it counts */
    IN_ARN = 32,
    IN_HOST = 64,
};

struct foreign {
    struct reader before, found, after;
    struct reader choices; /* of {a,b} or (a|b), without the brackets; else empty */
    struct reader param;   /* the parameter that it names; else empty */
    const char *own;       /* otherwise, what chit writes in its place */
};

/* Finds the first one in a text as it was written, at or after the offset `from`. `specs` is the
 * template's `params`. */
bool foreign_find(const char *text, size_t from, enum foreign_field field, const json_t *specs,
                  struct foreign *out);
