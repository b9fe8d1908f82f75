/* The revocation queue: each retired credential is tried, with back-off, until it is dead. */
#pragma once

#include "broker/keeper/model/tracked_credential.h"

void revocation_begin(struct tracked_credential *tracked);

/* A transfer may finish after its lease expires, so it holds the revocation back briefly. */
struct hold {
    struct list node;
    struct tracked_credential *tracked;
};

/* Of a live credential. Accepts NULL. */
void revocation_hold(struct tracked_credential *tracked, struct hold *hold);
void revocation_release(struct hold *hold);

/* What may still work upstream although its lease has ended, under a task, grant or lease; under
 * any if `id` is NULL. */
json_t *credentials_usable(const char *id);
json_t *credentials_usable_by(uid_t creator);
/* Whether a first attempt to revoke is still under way in a task, grant or lease. */
bool revocations_busy(const char *id);
/* Tries the failed revocations of a secret again now. */
void revocations_retry(const char *secret);
/* Refuses while a call uses the secret, or, without `force`, while revocations need it. */
MUST_USE bool revocations_can_spare(const char *secret, bool force, struct err *err);
/* Stops revoking with a secret that has been removed. */
void revocations_give_up(const char *secret);
