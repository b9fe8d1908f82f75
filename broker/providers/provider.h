/* Secret kinds: how an upstream credential is obtained and revoked. Providers keep no state about
 * leases and decide nothing; the keeper owns policy, records and retries.
 *
 * A secret is {"name", "kind", "origins", "settings", "material"}, where `material` is the kind's
 * own form of the master credential.
 *
 * A credential, which the gateway attaches or `direct` delivery hands out, is one of
 *   {"type": "token", "token", "header"?, "scheme"?, "username"?}
 *   {"type": "aws", "access_key_id", "secret_access_key", "session_token", "region"}
 * A token goes out as `header: scheme token`. The header defaults to Authorization. The scheme
 * defaults to none in another header; in Authorization to Basic for git and LFS and to Bearer
 * otherwise. Basic sends `username` (default x-access-token) with the token as its password. */
#pragma once

#include "base/reader.h"
#include "broker/upstream/upstream.h"

/* A worker thread's own copy of what one call needs. */
struct mint {
    const struct upstream *upstream;
    const json_t *secret;
    const json_t *bound; /* see scope_terms; NULL for `test` */
    const char *task;
    const char *name; /* chit-TASK-N: unique, lower case, and recorded before the call */
    int64_t deadline; /* Unix ms at which the credential should stop working */
};

/* What a failed call means for the next one. Zeroed: final, and nothing was created. */
struct setback {
    bool retry;          /* the same call may work later */
    int64_t retry_after; /* ms that the upstream asked for, or 0 */
    bool uncertain;      /* mint: a credential may exist all the same */
    json_t *minted;      /* mint: one that is refused, but could not be revoked yet */
};

struct provider {
    const char *kind;
    /* The longest that a credential lives if nobody revokes it, in ms; 0 for no bound. */
    int64_t longest_life;
    /* How long a credential may go on working after `revoke` succeeded, in ms. */
    int64_t revoke_lag;
    /* How long parts of the upstream may refuse a credential that was just minted, in ms. */
    int64_t mint_lag;
    /* Settings that say where credentials were minted, so that a rotation may not change them:
     * revoking would look in the wrong place. NULL-ended, or NULL. */
    const char *const *fixed_settings;

    /* No I/O. Checks the settings, an object of strings to which it may add what the input tells,
     * and reads standard input as the vendor hands it out. */
    bool (*parse)(struct reader input, const json_t *origins, json_t *settings, json_t **material,
                  struct err *err);
    /* No I/O; may be NULL. Refuses a scope that cannot be narrowed for, such as a bad `mint`. */
    bool (*check)(const json_t *secret, const json_t *bound, struct err *err);
    /* No I/O. Only for a kind that mints nothing: the credential that the secret itself is. */
    json_t *(*credential)(const json_t *secret);

    /* The rest block, within their own time-outs, and run on worker threads. */

    /* Gives {"credential", "expires_at", "revocable", "handle"?, "upstream_id"?}: the Unix ms
     * after which it no longer works (0 if never or unknown), whether `revoke` can kill it, what
     * that needs, and a string, no secret, by which the upstream's log knows it. With
     * "outlives_revoke": true, it counts as usable until it expires, even once revoked. */
    bool (*mint)(const struct mint *mint, json_t **minted, struct setback *setback,
                 struct err *err);
    /* Idempotent; NULL if the kind cannot revoke. `minted` is NULL if the outcome of the mint was
     * lost: then it finds the credential by name, or fails without `retry` if it cannot. */
    bool (*revoke)(const struct mint *mint, const json_t *minted, struct setback *setback,
                   struct err *err);
    /* Tries the secret against its upstream and leaves nothing usable behind that it could kill.
     * Adds one sentence on what it found. */
    bool (*test)(const struct mint *mint, struct buf *finding, struct err *err);
};

/* For an unknown kind, NULL and an error that lists the kinds. */
const struct provider *provider_find(const char *kind, struct err *err);
/* Refuses a change to one of the kind's fixed settings. */
MUST_USE bool provider_check_rotation(const struct provider *provider, const json_t *old_settings,
                                      const json_t *new_settings, struct err *err);

extern const struct provider provider_static, provider_aws, provider_github_app, provider_gitlab,
    provider_gitea, provider_gcp, provider_oauth2, provider_kubernetes;
