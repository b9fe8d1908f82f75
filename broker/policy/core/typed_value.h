/* People give a repository as the URL that they cloned, and a branch by its full name. What a
 * parameter stands for is seen from how the template's rules use it, so this serves every template.
 */
#pragma once

#include "broker/policy/core/field.h"

/* Appends what `typed` means as the value of the parameter. It fails for a URL of another host.
 * The result means itself, so a stored value can be read again. */
MUST_USE bool typed_value_read(const struct binding *top, const char *name, const char *typed,
                               struct buf *out);
/* Whether the parameter is the whole repository of a rule, and so has no case. */
bool typed_is_repository(const json_t *template, const char *name);

/* The part of a path's pattern that such a parameter fills. */
struct caseless_span {
    size_t start, len; /* both 0 if there is none */
};

/* `pattern` is the rule's `path`, as it was read. */
struct caseless_span caseless_find(const struct binding *rule, const char *pattern);
/* A copy of `path`, from malloc, that has that part in the pattern's case if it is the same name.
 */
char *caseless_respell(struct caseless_span span, const char *pattern, const char *path);
