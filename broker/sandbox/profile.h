/* A profile is a saved set of the flags of `chit run`; schemas/profile.schema.json describes it. */
#pragma once

#include "base/err.h"

/* Adds the settings of HOME/profiles/NAME.json to `flags`, as struct args has them. A flag that was
 * given wins; lists are joined, with the command line's entries first. */
MUST_USE bool profile_apply(const char *home, const char *name, json_t *flags, struct err *err);

/* Both read "none" as 0. A size is a number with K, M, G or T. */
MUST_USE bool memory_parse(const char *text, int64_t *bytes, struct err *err);
MUST_USE bool processes_parse(const char *text, int64_t *count, struct err *err);
