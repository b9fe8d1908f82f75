/* What a report says about its records: tasks, pushes, approvals and what is still usable. */
#pragma once

#include "broker/audit/query.h"

struct digest;

/* Borrows `period`, of which only `since` and `until` count. */
MUST_USE bool digest_new(const struct audit_query *period, struct digest **out, struct err *err);
void digest_drop(struct digest **slot);

/* Give it the records outside the period too: a task may begin before it, and a right may be used
 * or a credential revoked after it. */
MUST_USE bool digest_add(struct digest *digest, struct record *record, struct err *err);
/* Call after each chain, since ids are unique only within one. */
MUST_USE bool digest_end_chain(struct digest *digest, struct err *err);

/* {"tasks", "pushes", "approvals", "usable", "strangers"}, all arrays; borrowed. The last has the
 * refusals of users who may not use a task. */
json_t *digest_lists(const struct digest *digest);
