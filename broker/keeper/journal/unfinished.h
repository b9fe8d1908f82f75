/* What the log leaves unfinished: a run without a stop, uses without a result, approvals without an
 * answer. A start records the crash, and closes the rest.
 *
 * All this is worked out from committed records alone. It is saved in a vault row now and then, so
 * that a start reads only the records since, however long the log is and whatever was archived:
 *
 *   ... use 7 ... | result of 7 ... use 1100 ... (crash)
 *                 |<------- read at the start -------->|
 *                 the row: {"seq": 1024, "phase": running, "uses": {"7": ...}} */
#pragma once

#include "store/store.h"

/* At the start, before anything is written. `rows` are those of VAULT_BROKER. */
MUST_USE bool unfinished_load(struct store *store, const json_t *rows, struct err *err);
/* After the `broker.start` record: keeps `broker.crash` if there was one, and the records that
 * close what is open. */
MUST_USE bool unfinished_close(struct err *err);
/* Commits the row, on a full disk too. Call it before records leave the table. */
MUST_USE bool unfinished_save(struct err *err);
