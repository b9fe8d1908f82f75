/* The file side of archiving. The keeper removes the records only after this is done. */
#pragma once

#include "broker/audit/source.h"

/* The newest checkpoint within the filter's `until` and `through`; ERR_NOT_FOUND if none. */
MUST_USE bool archive_find_end(struct source *live, const struct audit_query *limit, int64_t *seq,
                               struct err *err);

/* Writes the records up to `through` into a new file, syncs it, reads it back, and verifies it as
 * one chain with the records that stay. On failure no file is left. *out is the body for
 * POST /v1/audit/archive. */
MUST_USE bool archive_write(struct source *live, int64_t through, const char *path, json_t **out,
                            struct err *err);

/* The seq of a `broker.archive` record whose file is intact but whose records are not all removed
 * yet, or 0. */
MUST_USE bool archive_find_unfinished(struct source *live, int64_t *seq, struct err *err);
