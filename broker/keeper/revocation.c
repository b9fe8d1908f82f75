/* The revocation queue: each retired credential is tried, with back-off, until it is dead. */
#include "broker/keeper/credential.h"

#include <sys/param.h>

enum {
    BACKOFF_FIRST_MS = 500,
    BACKOFF_MAX_MS = MINUTE_MS,
    /* An error that looks final may not be, once an admin has rotated the secret. */
    BACKOFF_FINAL_MS = 30 * SECOND_MS,
    CALLS_PER_SECRET = 8,
    TRANSFER_GRACE_MS = 30 * SECOND_MS,
    SWEEP_AFTER_MS = MINUTE_MS,
};

static void step(struct timer *timer);

static void linger(struct credential *credential, const char *reason)
{
    credential->state = CREDENTIAL_LINGERING;
    credential_note(credential, "credential.linger",
                    json_pack("{s:o, s:o}", "usable_until",
                              json_time(credential_usable_until(credential)), "reason",
                              json_text(reason)));
    /* Only the date matters now, so the credential itself need not stay in the vault. */
    json_object_del(credential->minted, "credential");
    json_object_del(credential->minted, "handle");
    credential_save(credential);
    timer_soon(&credential->timer, step);
}

/* `lag` is how long the upstream may go on accepting it. */
static void revoked(struct credential *credential, int64_t lag)
{
    bool first = credential->state == CREDENTIAL_REVOKING;
    int64_t until = lag && credential->minted ? clock_wall() + lag : 0;

    if (json_get_bool(credential->minted, "outlives_revoke"))
        until = credential_usable_until(credential);
    if (first) {
        credential->keeper->counters[COUNT_REVOCATIONS]++;
        credential_note(credential, "credential.revoke",
                        json_pack("{s:o*}", "usable_until", until ? json_time(until) : NULL));
    }
    json_t *fading = until ? json_pack("{s:I, s:b}", "expires_at", until, "revoked", true) : NULL;
    if (fading) {
        json_decref(credential->minted);
        credential->minted = fading;
        credential->state = CREDENTIAL_LINGERING;
        credential_save(credential);
        timer_soon(&credential->timer, step);
        return;
    }
    if (!first || credential->minted) {
        credential_forget(credential);
        return;
    }
    credential->state = CREDENTIAL_SWEEPING;
    credential_save(credential);
    timer_after(&credential->timer, SWEEP_AFTER_MS, step);
}

static void run_revoke(struct job *job)
{
    struct upstream_call *call = OWNER(job, upstream_call, job);

    call->ok = call->provider->revoke
                   ? call->provider->revoke(&call->mint, call->minted, &call->setback, &call->err)
                   : err_set(&call->err, ERR_UNSUPPORTED, "", "this kind cannot be revoked");
}

static void retry(struct credential *credential, const struct err *why, bool soon)
{
    int64_t backoff =
        MIN((int64_t)BACKOFF_FIRST_MS << MIN(credential->attempts, 10U), BACKOFF_MAX_MS);

    log_event(LOG_LEVEL_WARNING, "revoke.failed",
              json_pack("{s:s, s:o}", "credential", credential_about(credential, "credential"),
                        "message", json_text(why->message)));
    timer_after(&credential->timer, soon ? backoff / 2 : MAX(backoff, BACKOFF_FINAL_MS), step);
}

/* Gives the secret's free calls to those that have waited longest. One of them may turn out to have
 * expired, so it goes on until a call has really started. */
static void call_next(struct group *secret)
{
    while (secret->calls < CALLS_PER_SECRET && list_linked(&secret->crowded))
        step(&OWNER(secret->crowded.next, credential, turn)->timer);
}

static void finish_revoke(struct job *job)
{
    AUTO(upstream_call) *call = upstream_call_finish(job);
    struct credential *credential = call->credential;

    /* First, while this credential still keeps the group alive. */
    credential->of_secret.group->calls--;
    call_next(credential->of_secret.group);
    if (call->ok)
        revoked(credential, call->provider->revoke_lag);
    else if (call->setback.retry || credential->minted)
        retry(credential, &call->err, call->setback.retry);
    else if (credential->state == CREDENTIAL_SWEEPING)
        credential_forget(credential);
    else
        linger(credential, call->err.message);
}

static void call_or_queue(struct credential *credential)
{
    struct group *secret = credential->of_secret.group;
    int64_t until = credential_usable_until(credential);
    struct err err;

    if (secret->calls >= CALLS_PER_SECRET) {
        list_append(&secret->crowded, &credential->turn);
        if (until)
            timer_after(&credential->timer, until - clock_wall(), step);
    } else if (upstream_call_start(credential, run_revoke, finish_revoke, &err)) {
        secret->calls++;
    } else {
        retry(credential, &err, false);
    }
}

static void release_all(struct credential *credential)
{
    LIST_EACH (hold, &credential->holds, hold, node) {
        list_remove(&hold->node);
        hold->credential = NULL;
    }
}

static void step(struct timer *timer)
{
    struct credential *credential = OWNER(timer, credential, timer);
    int64_t until = credential_usable_until(credential), left = until - clock_wall();
    int64_t wait = credential_pause(credential);

    timer_stop(timer);
    list_remove(&credential->turn);
    release_all(credential);
    if (until && left <= 0) {
        if (credential->state != CREDENTIAL_SWEEPING &&
            !json_get_bool(credential->minted, "revoked"))
            credential_note(credential, "credential.expire", json_object());
        credential_forget(credential);
    } else if (credential->state == CREDENTIAL_LINGERING) {
        if (until)
            timer_after(timer, left, step);
    } else if (credential->minted && !json_get_bool(credential->minted, "revocable")) {
        linger(credential, "its upstream cannot revoke it");
    } else if (wait > 0) {
        timer_after(timer, wait, step);
    } else if (!credential->keeper->stopping || credential->attempts == 0) {
        /* A stop waits for first attempts, since the next start may be far off. */
        call_or_queue(credential);
    }
}

void revocation_begin(struct credential *credential)
{
    bool wait = list_linked(&credential->holds) && !json_get_bool(credential->facts, "direct");

    credential->attempts = 0;
    if (credential->state < CREDENTIAL_REVOKING) {
        credential->state = CREDENTIAL_REVOKING;
        credential_save(credential);
    }
    if (credential->state == CREDENTIAL_SWEEPING)
        timer_after(&credential->timer, SWEEP_AFTER_MS, step);
    else
        timer_after(&credential->timer, wait ? TRANSFER_GRACE_MS : 0, step);
}

void credential_hold(struct credential *credential, struct hold *hold)
{
    hold->credential = credential;
    if (credential)
        list_append(&credential->holds, &hold->node);
}

void credential_release(struct hold *hold)
{
    struct credential *credential = MOVE(hold->credential);

    list_remove(&hold->node);
    if (credential && !credential->lease && !list_linked(&credential->holds))
        timer_soon(&credential->timer, step);
}

static bool outlives_lease(const struct credential *credential)
{
    return !credential->lease && credential->state != CREDENTIAL_SWEEPING;
}

static const char *state_of(const struct credential *credential)
{
    if (!credential->minted)
        return "unknown";
    if (json_get_bool(credential->minted, "revoked"))
        return "revoking";
    return json_get_bool(credential->minted, "revocable") &&
                   credential->state != CREDENTIAL_LINGERING
               ? "revoking"
               : "unrevocable";
}

static json_t *usable_view(const struct credential *credential)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:o, s:s, s:o*}", "credential",
                     credential_about(credential, "credential"), "secret",
                     credential_about(credential, "secret"), "task",
                     credential_about(credential, "task"), "lease",
                     credential_about(credential, "lease"), "usable_until",
                     json_time(credential_usable_until(credential)), "state", state_of(credential),
                     "error", json_text(credential->error));
}

static void add_if_usable(json_t *usable, const struct credential *credential)
{
    if (outlives_lease(credential))
        json_array_append_new(usable, usable_view(credential));
}

json_t *credentials_usable(const struct keeper *keeper, const char *id)
{
    const struct list *members = group_members(&keeper->credentials_by_id, id);
    json_t *usable = json_array();

    if (id)
        LIST_EACH (member, members, member, node)
            add_if_usable(usable, member->credential);
    else
        LIST_EACH (credential, &keeper->credentials, credential, node)
            add_if_usable(usable, credential);
    return usable;
}

json_t *credentials_usable_by(const struct keeper *keeper, uid_t creator)
{
    json_t *usable = json_array();

    LIST_EACH (credential, &keeper->credentials, credential, node)
        if (json_get_integer(json_object_get(credential->facts, "about"), "uid") == creator)
            add_if_usable(usable, credential);
    return usable;
}

bool credentials_busy(const struct keeper *keeper, const char *id)
{
    const struct list *members = group_members(&keeper->credentials_by_id, id);

    LIST_EACH (member, members, member, node) {
        const struct credential *credential = member->credential;

        if (outlives_lease(credential) && credential->state <= CREDENTIAL_REVOKING &&
            (credential->attempts == 0 || credential->state == CREDENTIAL_MINTING))
            return true;
    }
    return false;
}

bool credentials_can_spare(const struct keeper *keeper, const char *secret, bool force,
                           struct err *err)
{
    size_t pending = 0;

    LIST_EACH (credential, &keeper->credentials, credential, node) {
        if (!text_equal(credential_about(credential, "secret"), secret))
            continue;
        if (credential->call || credential->state < CREDENTIAL_REVOKING)
            return err_set(err, ERR_CONFLICT, "try again in a moment",
                           "a call with the secret '%s' is under way", secret);
        pending += credential->state == CREDENTIAL_REVOKING;
    }
    if (pending && !force)
        return err_set(
            err, ERR_CONFLICT,
            "see `chit status`; wait, or give them up with --force and revoke them by hand",
            "the secret '%s' is needed to revoke %zu upstream credentials", secret, pending);
    return true;
}

void credentials_give_up(const struct keeper *keeper, const char *secret)
{
    LIST_EACH (credential, &keeper->credentials, credential, node) {
        if (!text_equal(credential_about(credential, "secret"), secret))
            continue;
        release_all(credential);
        if (credential->state == CREDENTIAL_REVOKING)
            linger(credential, "its secret was removed");
        /* With no date it would be reported for ever; its record stays. */
        if (credential->state == CREDENTIAL_SWEEPING || !credential_usable_until(credential))
            credential_forget(credential);
    }
}

void credentials_retry(const struct keeper *keeper, const char *secret)
{
    LIST_EACH (credential, &keeper->credentials, credential, node)
        if (credential->state == CREDENTIAL_REVOKING && credential->error && !credential->call &&
            text_equal(credential_about(credential, "secret"), secret))
            timer_soon(&credential->timer, step);
}
