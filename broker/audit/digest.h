/* What a report says about its records: tasks, pushes, approvals and what is still usable. */
#pragma once

#include "broker/audit/query.h"
#include "broker/record/fold.h"

struct digest {
    const struct audit_query *period;
    struct short_text now;
    struct fold fold;
    /* The page's data: the arrays "tasks", "pushes", "approvals", "usable" and "strangers". The
     * last has the refusals of users who may not use a task. */
    json_t *lists;
};

/* Borrows `period`, of which only `since` and `until` count. */
struct digest digest_new(const struct audit_query *period);
void digest_drop(struct digest *digest);

/* Give it the records outside the period too: a task may begin before it, and a right may be used
 * or a credential revoked after it. */
void digest_add(struct digest *digest, struct record *record);
/* Call after each chain, since ids are unique only within one. */
void digest_end_chain(struct digest *digest);
