/* What shows that a store is the one that its broker last wrote. */
#pragma once

#include "store/rows.h"

/* Appends the bytes that a commit signs. `hash` is that of record `seq`, in hex, and `rows` is as
 * audit_head gives it. */
void head_add_message(struct buf *out, const char *broker, int64_t seq, const char *hash,
                      const char *rows);

/* ERR_DAMAGED unless the vault and the leases are as the head of a store of format 2 says. */
MUST_USE bool store_check_rows(struct store *store, struct err *err);

/* For store/ only. `fact` is the value of the fact `head`. */

MUST_USE bool head_save(struct store *store, struct err *err);
/* Whether a holder of the data key wrote the fact, in this format, after the handle's newest
 * record. */
MUST_USE bool head_check_chain(const struct store *store, const struct buf *fact, int64_t format,
                               struct err *err);
/* Whether the fact names the handle's sum of one group, or of both. */
bool head_names_rows(struct store *store, const struct buf *fact, enum row_group group);
MUST_USE bool head_check_rows(struct store *store, const struct buf *fact, struct err *err);
/* {"rows", "signature", "public_key"}; NULL if it has no signature. */
json_t *head_to_json(struct reader fact, const char *public_key);
