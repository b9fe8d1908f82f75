/* People give a repository as the URL that they cloned, and a branch by its full name. What a
 * parameter stands for is seen from how the template's rules use it, so this serves every template.
 * Other kinds of name say what they are with `form`. */
#pragma once

#include "broker/policy/core/field.h"

/* Appends what `typed` means as the value of the parameter. It fails for a URL of another host.
 * The result means itself, so a stored value can be read again. */
MUST_USE bool typed_value_read(const struct binding *top, const char *name, const char *match,
                               const char *typed, struct buf *out);

/* The part of a path's pattern that a parameter of the form "repository" fills. */
struct caseless_span {
    size_t start, len; /* both 0 if there is none */
};

/* `pattern` is the rule's `path`, as it was read. */
struct caseless_span caseless_find(const struct binding *rule, const char *pattern);
/* A copy of `path`, from malloc, that has that part in the pattern's case; NULL unless it is the
 * same name.
 */
char *caseless_respell(struct caseless_span span, const char *pattern, const char *path);
