/* Leases: issued tokens. One is in memory exactly while it lives. */
#pragma once

#include "broker/keeper/model/task.h"

struct lease {
    struct list node;   /* in its grant */
    struct lease *next; /* in its bucket */
    struct grant *grant;
    struct tracked_credential *credential;
    int64_t number, issued_at, expires_at, deadline;
    uint8_t token_hash[TOKEN_HASH_SIZE];
    bool automatic;
    struct timer expiry;
    struct waiter recorded;
};

struct lease_order {
    int64_t ttl; /* 0 for the template's */
    const char *reason;
    bool automatic;         /* it becomes the grant's current lease */
    struct consent consent; /* borrowed; to this lease alone, if that was asked for */
};

/* Writes the lease and its record. Nothing may leave until the journal has committed; if that
 * fails, the lease is gone. The token is added to `token`. */
MUST_USE bool lease_issue(struct grant *grant, const struct lease_order *order, struct lease **out,
                          struct buf *token, struct err *err);

struct lease *lease_by_number(int64_t number);
struct lease *lease_by_id(const char *id);
/* A live lease of this task and no other, or else a 401 that says why. */
MUST_USE bool lease_by_token(struct task *task, const char *token, struct lease **out,
                             struct err *err);
bool lease_is_live(const struct lease *lease);

/* Both free it. Settle the journal first. lease_end writes no record and cuts no transfer. */
void lease_revoke(struct lease *lease, const char *reason, const struct actor *by);
void lease_end(struct lease *lease, enum err_code why);

/* A copy that another thread may read. */
struct lease_facts {
    int64_t number, issued_at, expires_at, usable_until;
    char task[ID_SIZE], grant[ID_SIZE], template[NAME_MAX_LEN + 1];
    bool direct;
};

struct lease_facts lease_facts(const struct lease *lease);
/* As the admin API lists it. */
void lease_put_view(struct buf *out, const struct lease_facts *facts);

MUST_USE bool leases_recover(struct err *err);
