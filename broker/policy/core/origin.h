/* Origins: scheme, host and port, in one spelling. */
#pragma once

#include "base/buf.h"

/* A scheme outside the HTTP family. Where a pointer to one is NULL, it means https or http. */
struct origin_scheme {
    const char *name;
    uint16_t usual_port;
};

/* Appends the normal form: lower-case scheme://host, with :port unless it is the usual one. With
 * `wildcard` the host may start with "*.", which stands for one label. */
MUST_USE bool origin_normalise_as(const struct origin_scheme *scheme, const char *text,
                                  bool wildcard, struct buf *out, struct err *err);
/* For https and http alone. */
MUST_USE bool origin_normalise(const char *text, bool wildcard, struct buf *out, struct err *err);
/* Both are in normal form. */
bool origin_matches(const char *pattern, const char *origin);
