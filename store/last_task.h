/* Finding the newest task in the audit table, at a cost that does not grow with the log. */
#pragma once

#include "store/store.h"

/* The id of the newest task that has no parent. NULL if there is none, and also if the index is
 * damaged, which must not keep a verification from starting. */
json_t *audit_last_task(struct store *store);
/* Appends the greatest id that any record has as its task, if there is one. */
MUST_USE bool audit_greatest_task(struct store *store, struct buf *out, struct err *err);
