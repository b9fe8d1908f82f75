/* Upstream credentials that were minted for a lease. Each has a vault row from before its mint
 * until it is known to be dead, so the rows are the revocation queue. */
#pragma once

#include "broker/keeper/credential_group.h"
#include "broker/keeper/job.h"
#include "broker/keeper/lease.h"
#include "broker/providers/provider.h"

enum credential_state {
    CREDENTIAL_MINTING,
    CREDENTIAL_LIVE,
    CREDENTIAL_REVOKING,
    CREDENTIAL_LINGERING, /* nothing can revoke it, so it is reported until it expires */
    CREDENTIAL_SWEEPING,  /* revoked by name; once more later, in case a lost mint was only slow */
};

/* A lease, and a grant and a task at each level from its subtask to the top. */
enum { LINE_MAX_IDS = 1 + 2 * (SUBTASK_DEPTH_MAX + 1) };

struct credential {
    struct list node;
    struct keeper *keeper;
    struct lease *lease; /* NULL once it is retired */
    enum credential_state state;
    /* What never changes: name, about (the members that its records share), line (the ids of all
     * that it falls under), bound, direct, deadline and created_at. */
    json_t *facts;
    json_t *minted;  /* NULL before the mint, or if its outcome was lost */
    json_t *prints;  /* of what was minted, for as long as it may work; see mask_list.h */
    int64_t made_at; /* clock_boot, like good_until */
    int64_t good_until;
    int64_t life; /* the longest that its kind lives */
    unsigned attempts;
    char *error; /* of the last attempt */
    struct member of_secret, of_line[LINE_MAX_IDS];
    struct list turn; /* in the list of those that wait to call their upstream */
    struct list waiters, holds;
    struct waiter intent;
    struct timer timer;
    struct upstream_call *call; /* under way */
};

/* A provider's call on a worker thread, with its own copies of all that it reads. */
struct upstream_call {
    struct job job;
    struct credential *credential;
    const struct provider *provider;
    struct mint mint;
    json_t *copies, *minted;
    struct setback setback;
    struct err err;
    bool ok;
};

/* credential.c */

/* Gives the credential to attach or hand out for the lease: none if the grant has no secret. If
 * one must be minted first, sets *waiters to the list to wait on; then ask again. */
MUST_USE bool credential_obtain(struct lease *lease, json_t **out, struct list **waiters,
                                struct err *err);
/* Its lease has no more use for it. Those who wait for it are woken with `why`. Accepts NULL. */
void credential_retire(struct credential *credential, const struct err *why);
/* Unix ms after which it cannot work upstream, whatever chit does; 0 if unknown. */
int64_t credential_usable_until(const struct credential *credential);
MUST_USE bool credentials_recover(struct keeper *keeper, struct err *err);

/* revocation.c */

/* A transfer may finish after its lease expires, so it holds the revocation back briefly. */
struct hold {
    struct list node;
    struct credential *credential;
};

/* Of a live credential. Accepts NULL. */
void credential_hold(struct credential *credential, struct hold *hold);
void credential_release(struct hold *hold);

/* What may still work upstream although its lease has ended, under a task, grant or lease; under
 * any if `id` is NULL. */
json_t *credentials_usable(const struct keeper *keeper, const char *id);
json_t *credentials_usable_by(const struct keeper *keeper, uid_t creator);
/* Whether a first attempt to revoke is still under way in a task, grant or lease. */
bool credentials_busy(const struct keeper *keeper, const char *id);
/* Tries the failed revocations of a secret again now. */
void credentials_retry(const struct keeper *keeper, const char *secret);
/* Refuses while a call uses the secret, or, without `force`, while revocations need it. */
MUST_USE bool credentials_can_spare(const struct keeper *keeper, const char *secret, bool force,
                                    struct err *err);
/* Stops revoking with a secret that has been removed. */
void credentials_give_up(const struct keeper *keeper, const char *secret);

/* Between the two files */

void revocation_begin(struct credential *credential);
void credential_save(const struct credential *credential);
/* Keeps a record about it that also has `fields`. */
void credential_note(const struct credential *credential, const char *event, json_t *fields);
/* Deletes its row too. */
void credential_forget(struct credential *credential);
const char *credential_about(const struct credential *credential, const char *key);
/* The ms for which the secret's upstream still wants no call. */
int64_t credential_pause(const struct credential *credential);
MUST_USE bool upstream_call_start(struct credential *credential, job_fn *work, job_fn *finish,
                                  struct err *err);
/* Notes the call's error and Retry-After, and hands the call over. */
struct upstream_call *upstream_call_finish(struct job *job);
void upstream_call_drop(struct upstream_call **slot);
