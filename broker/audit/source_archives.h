/* Which files hold the records that come before a log, and which records none of them holds. */
#pragma once

#include "broker/audit/source.h"

/* Makes a source begin with its archives: the files named, and with `follows_records` all others
 * that are where its records say. Its `gaps` then say what is lacking. */
MUST_USE bool source_add_archives(struct source *source, const json_t *paths, bool follows_records,
                                  struct err *err);
