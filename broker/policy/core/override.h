/* The names of query parameters as web frameworks read them, and the parameters that make a server
 * act on another method or user than the one that was judged. */
#pragma once

#include "base/buf.h"

/* Appends a query's key or value, decoded as the most lenient server does. False if it had a bad
 * escape, or was cut at a NUL. */
bool query_add_decoded(struct buf *out, struct reader in);
/* Whether some framework takes the decoded key for `name`, as PHP takes .method for _method. */
bool query_key_reads_as(const char *key, const char *name);
/* The parameter of a raw query that overrides the method or the user, or NULL. */
const char *query_override(struct reader query);
