/* Minting, and a credential's row. */
#include "broker/keeper/credential.h"

#include "broker/keeper/mask_list.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    CREDENTIALS_MAX = 64, /* minting or live, in a task and its subtasks */
    UNREVOKED_MAX = 256,  /* awaiting revocation, under a task and its subtasks */
    LINGERING_MAX = 1024, /* that nothing can revoke, and that have yet to expire */
    MINT_ATTEMPTS = 3,
    MINT_BACKOFF_MS = 250,
    MINT_WAIT_MAX_MS = 10 * SECOND_MS, /* of Retry-After, before the agent is told instead */
    PAUSE_MAX_MS = HOUR_MS,
    /* A request that starts just before its lease expires must still work upstream. */
    PROXY_GRACE_MS = 30 * SECOND_MS,
    REMINT_MARGIN_MS = 30 * SECOND_MS,
};

const char *credential_about(const struct credential *credential, const char *key)
{
    return json_get_string(json_object_get(credential->facts, "about"), key);
}

static const char *name_of(const struct credential *credential)
{
    return json_get_string(credential->facts, "name");
}

static json_t *record_of(const struct credential *credential, const char *event, json_t *fields)
{
    json_t *record = json_join(json_pack("{s:s}", "event", event),
                               json_incref(json_object_get(credential->facts, "about")));

    return json_join(record, fields);
}

void credential_note(const struct credential *credential, const char *event, json_t *fields)
{
    journal_keep(credential->keeper, record_of(credential, event, fields));
}

static json_t *row_of(const struct credential *credential)
{
    static const char *const states[] = {"minting", "live", "revoking", "lingering", "sweeping"};

    return json_pack("{s:O, s:s, s:O*, s:O*, s:I, s:I}", "facts", credential->facts, "state",
                     states[credential->state], "minted", credential->minted, "prints",
                     credential->prints, "made_at", credential->made_at, "good_until",
                     credential->good_until);
}

void credential_save(const struct credential *credential)
{
    json_t *row = row_of(credential);

    /* The older row is better than none: from it the credential is still found by name. */
    if (row)
        journal_keep_row(credential->keeper, VAULT_CREDENTIAL, name_of(credential), row);
}

static void free_credential(struct credential *credential)
{
    list_remove(&credential->node);
    list_remove(&credential->intent.node);
    list_remove(&credential->turn);
    group_leave(&credential->of_secret);
    for (size_t i = 0; i < COUNT(credential->of_line); i++)
        group_leave(&credential->of_line[i]);
    timer_stop(&credential->timer);
    json_decref(credential->facts);
    json_decref(credential->minted);
    json_decref(credential->prints);
    free(credential->error);
    free(credential);
}

void credential_forget(struct credential *credential)
{
    journal_keep_row(credential->keeper, VAULT_CREDENTIAL, name_of(credential), NULL);
    mask_list_remove(credential);
    free_credential(credential);
}

int64_t credential_usable_until(const struct credential *credential)
{
    if (!credential)
        return 0;
    if (credential->minted)
        return json_get_integer(credential->minted, "expires_at");
    /* The minute is for the mint's own time. */
    return credential->life
               ? json_get_integer(credential->facts, "created_at") + credential->life + MINUTE_MS
               : 0;
}

int64_t credential_pause(const struct credential *credential)
{
    int64_t until =
        json_get_integer(credential->keeper->pauses, credential_about(credential, "secret"));

    return MAX(0, until - clock_boot());
}

void upstream_call_drop(struct upstream_call **slot)
{
    struct upstream_call *call = MOVE(*slot);

    if (!call)
        return;
    json_decref(call->copies);
    json_decref(call->minted);
    json_decref(call->setback.minted);
    free(call);
}

bool upstream_call_start(struct credential *credential, job_fn *work, job_fn *finish,
                         struct err *err)
{
    struct keeper *keeper = credential->keeper;
    const json_t *secret = json_object_get(keeper->secrets, credential_about(credential, "secret"));
    AUTO(upstream_call) *call = calloc(1, sizeof *call);

    if (!call)
        return err_no_memory(err);
    if (!(call->provider = secret_provider(secret, err)))
        return false;
    call->credential = credential;
    call->minted = json_deep_copy(credential->minted);
    call->copies = json_join(json_deep_copy(credential->facts),
                             json_pack("{s:o}", "secret", json_deep_copy(secret)));
    if (!call->copies || (credential->minted && !call->minted))
        return err_no_memory(err);
    call->mint = (struct mint){
        .upstream = keeper->upstream,
        .secret = json_object_get(call->copies, "secret"),
        .bound = json_object_get(call->copies, "bound"),
        .task = json_get_string(json_object_get(call->copies, "about"), "task"),
        .name = json_get_string(call->copies, "name"),
        .deadline = json_get_integer(call->copies, "deadline"),
    };
    if (!job_start(&call->job, work, finish, err))
        return false;
    credential->call = MOVE(call);
    keeper->descriptors.calls++;
    return true;
}

static void attempt_mint(struct timer *timer);

static void start_waiting_mints(struct timer *timer)
{
    struct keeper *keeper = OWNER(timer, keeper, next_mint);

    while (list_linked(&keeper->mints) && descriptors_allow_mint(&keeper->descriptors))
        attempt_mint(&OWNER(keeper->mints.next, credential, turn)->timer);
}

struct upstream_call *upstream_call_finish(struct job *job)
{
    struct upstream_call *call = OWNER(job, upstream_call, job);
    struct credential *credential = call->credential;

    credential->call = NULL;
    credential->keeper->descriptors.calls--;
    timer_soon(&credential->keeper->next_mint, start_waiting_mints);
    credential->attempts++;
    free(credential->error);
    credential->error = call->ok ? NULL : strdup(call->err.message);
    if (!call->ok && call->setback.retry_after > 0)
        json_object_set_new(
            credential->keeper->pauses, credential_about(credential, "secret"),
            json_integer(clock_boot() + MIN(call->setback.retry_after, PAUSE_MAX_MS)));
    return call;
}

static void attach(struct credential *credential, struct lease *lease)
{
    credential->lease = lease;
    lease->credential = credential;
    task_root(lease->grant->task)->credential_count++;
}

static void detach(struct credential *credential)
{
    struct lease *lease = MOVE(credential->lease);

    if (!lease)
        return;
    lease->credential = NULL;
    task_root(lease->grant->task)->credential_count--;
}

static void mint_failed(struct credential *credential, const struct err *why, bool uncertain)
{
    credential->keeper->counters[COUNT_MINT_FAILURES]++;
    credential_note(
        credential, "credential.fail",
        json_pack("{s:o, s:b}", "reason", json_text(why->message), "uncertain", uncertain));
    log_error("mint.failed", why);
    detach(credential);
    waiters_wake(&credential->waiters, why);
    if (uncertain || credential->minted)
        revocation_begin(credential);
    else
        credential_forget(credential);
}

static void mint_succeeded(struct credential *credential)
{
    int64_t until = credential_usable_until(credential);

    credential->keeper->counters[COUNT_MINTS]++;
    credential_note(credential, "credential.mint",
                    json_pack("{s:o, s:b, s:s*}", "usable_until", json_time(until), "revocable",
                              json_get_bool(credential->minted, "revocable"), "upstream_id",
                              json_get_string(credential->minted, "upstream_id")));
    if (!credential->lease) {
        revocation_begin(credential);
        return;
    }
    mask_list_add(credential);
    credential->state = CREDENTIAL_LIVE;
    credential->made_at = clock_boot();
    credential->good_until = until ? credential->made_at + until - clock_wall() : INT64_MAX;
    credential_save(credential);
    waiters_wake(&credential->waiters, NULL);
}

static void run_mint(struct job *job)
{
    struct upstream_call *call = OWNER(job, upstream_call, job);

    call->ok = call->provider->mint(&call->mint, &call->minted, &call->setback, &call->err);
}

static void finish_mint(struct job *job)
{
    AUTO(upstream_call) *call = upstream_call_finish(job);
    struct credential *credential = call->credential;
    const struct setback *setback = &call->setback;

    credential->minted = call->ok ? MOVE(call->minted) : MOVE(call->setback.minted);
    int64_t until = call->ok ? credential_usable_until(credential) : 0;
    if (until && until <= clock_wall() && credential->lease)
        call->ok = err_set(&call->err, ERR_UPSTREAM, "check this machine's clock: chit doctor",
                           "the upstream's credential expired at %s", time_format(until).text);
    if (call->ok)
        mint_succeeded(credential);
    /* What may have worked is never repeated: that would leave a second credential behind. */
    else if (setback->retry && !setback->uncertain && !credential->minted && credential->lease &&
             credential->attempts < MINT_ATTEMPTS &&
             credential_pause(credential) <= MINT_WAIT_MAX_MS)
        timer_after(&credential->timer, (int64_t)MINT_BACKOFF_MS << (credential->attempts - 1),
                    attempt_mint);
    else
        mint_failed(credential, &call->err, setback->uncertain);
}

static void attempt_mint(struct timer *timer)
{
    struct credential *credential = OWNER(timer, credential, timer);
    int64_t wait = credential_pause(credential);
    struct err err;

    timer_stop(timer);
    list_remove(&credential->turn);
    if (!credential->lease)
        err_set(&err, ERR_TOKEN_REVOKED, "", "its lease ended first");
    else if (wait > 0 && wait <= MINT_WAIT_MAX_MS) {
        timer_after(timer, wait, attempt_mint);
        return;
    } else if (wait > 0)
        err_set(&err, ERR_UPSTREAM, "try again then", "the upstream asked for a pause of %s",
                duration_format(wait).text);
    else if (!descriptors_allow_mint(&credential->keeper->descriptors)) {
        list_append(&credential->keeper->mints, &credential->turn);
        return;
    } else if (upstream_call_start(credential, run_mint, finish_mint, &err))
        return;
    mint_failed(credential, &err, false);
}

static void intent_recorded(struct waiter *waiter, const struct err *failure)
{
    struct credential *credential = OWNER(waiter, credential, intent);

    if (!failure) {
        timer_soon(&credential->timer, attempt_mint);
        return;
    }
    detach(credential);
    waiters_wake(&credential->waiters, failure);
    free_credential(credential);
}

static json_t *line_of(const struct lease *lease)
{
    json_t *line = json_pack("[s]", lease_id(lease->number).text);

    for (const struct grant *grant = lease->grant; grant; grant = grant->parent) {
        json_array_append_new(line, json_string(grant->id));
        json_array_append_new(line, json_string(grant->task->id));
    }
    return line;
}

static json_t *facts_of(const struct lease *lease, int64_t seq)
{
    const struct grant *grant = lease->grant;
    json_auto_t *name = json_sprintf("chit-%s-%" PRId64, grant->task->id, seq);
    json_t *about = json_join(lease_record(grant, lease->number, "", NULL),
                              json_pack("{s:O}", "credential", name));

    json_object_del(about, "event");
    return json_pack("{s:O, s:o, s:o, s:O, s:b, s:I, s:I}", "name", name, "about", about, "line",
                     line_of(lease), "bound", grant->terms->bound, "direct", grant->terms->direct,
                     "deadline", lease->expires_at + (grant->terms->direct ? 0 : PROXY_GRACE_MS),
                     "created_at", clock_wall());
}

static bool join_groups(struct credential *credential, struct err *err)
{
    struct keeper *keeper = credential->keeper;
    const json_t *line = json_object_get(credential->facts, "line");

    for (size_t i = 0; i < MIN(json_array_size(line), COUNT(credential->of_line)); i++)
        if (!group_join(&keeper->credentials_by_id, json_string_value(json_array_get(line, i)),
                        &credential->of_line[i], credential, err))
            return false;
    return group_join(&keeper->credentials_by_secret, credential_about(credential, "secret"),
                      &credential->of_secret, credential, err);
}

/* Takes `facts`. NULL if out of memory. */
static struct credential *credential_new(struct keeper *keeper, json_t *facts)
{
    struct credential *credential = facts ? calloc(1, sizeof *credential) : NULL;
    struct err err;

    if (!credential) {
        json_decref(facts);
        return NULL;
    }
    credential->keeper = keeper;
    credential->facts = facts;
    const struct provider *provider = secret_provider(
        json_object_get(keeper->secrets, credential_about(credential, "secret")), &err);
    credential->life = provider ? provider->longest_life : 0;
    list_append(&keeper->credentials, &credential->node);
    if (join_groups(credential, &err))
        return credential;
    free_credential(credential);
    return NULL;
}

static bool check_room(struct task *task, struct err *err)
{
    const struct task *root = task_root(task);
    const struct list *members = group_members(&task->keeper->credentials_by_id, root->id);
    size_t unrevoked = 0, lingering = 0;

    if (root->credential_count >= CREDENTIALS_MAX)
        return err_set(err, ERR_LIMIT, "reuse a token, or give some back with `chit-shim revoke`",
                       "the task already has %d upstream credentials", CREDENTIALS_MAX);
    LIST_EACH (member, members, member, node) {
        const struct credential *other = member->credential;
        if (other->lease)
            continue;
        unrevoked += other->state <= CREDENTIAL_REVOKING;
        lingering += other->state > CREDENTIAL_REVOKING;
    }
    if (lingering >= LINGERING_MAX)
        return err_set(err, ERR_LIMIT, "wait until some expire, then keep each token for longer",
                       "%d of the task's upstream credentials have outlived their leases",
                       LINGERING_MAX);
    return unrevoked < UNREVOKED_MAX ||
           err_set(err, ERR_LIMIT, "try again later; `chit status` shows what holds them up",
                   "%d of the task's upstream credentials still await revocation", UNREVOKED_MAX);
}

static bool intend_mint(struct lease *lease, struct err *err)
{
    struct keeper *keeper = lease->grant->task->keeper;
    int64_t seq;

    if (!check_room(lease->grant->task, err) || !journal_next_seq(keeper, &seq, err))
        return false;
    struct credential *credential = credential_new(keeper, facts_of(lease, seq));
    if (!credential)
        return err_no_memory(err);
    json_auto_t *row = row_of(credential);
    if (!(row || err_no_memory(err)) ||
        !journal_write(keeper, record_of(credential, "credential.intent", json_object()), err) ||
        !vault_put(keeper->store, VAULT_CREDENTIAL, name_of(credential), row, err)) {
        free_credential(credential);
        journal_spoil(keeper, err);
        return false;
    }
    attach(credential, lease);
    journal_wait(keeper, &credential->intent, intent_recorded);
    return true;
}

/* Some upstreams' credentials die before the lease does. A direct one is already in the agent's
 * hands, so it stays until it is dead. */
static bool is_stale(const struct credential *credential)
{
    if (credential->state != CREDENTIAL_LIVE ||
        credential->good_until >= credential->lease->deadline)
        return false;
    int64_t margin = MIN(REMINT_MARGIN_MS, (credential->good_until - credential->made_at) / 4);
    return clock_boot() >=
           credential->good_until - (credential->lease->grant->terms->direct ? 0 : margin);
}

bool credential_obtain(struct lease *lease, json_t **out, struct list **waiters, struct err *err)
{
    if (!lease->grant->terms->secret)
        return true;
    const json_t *secret = grant_secret(lease->grant);
    const struct provider *provider = secret_provider(secret, err);
    if (!provider)
        return false;
    if (!provider->mint)
        return (*out = provider->credential(secret)) || err_no_memory(err);

    if (lease->credential && is_stale(lease->credential))
        credential_retire(lease->credential, NULL);
    if (!lease->credential && !intend_mint(lease, err))
        return false;
    if (lease->credential->state == CREDENTIAL_MINTING) {
        *waiters = &lease->credential->waiters;
        return true;
    }
    return (*out = json_incref(json_object_get(lease->credential->minted, "credential"))) ||
           err_set(err, ERR_INTERNAL, "report this fault", "the mint gave no credential");
}

void credential_retire(struct credential *credential, const struct err *why)
{
    if (!credential)
        return;
    detach(credential);
    if (credential->state == CREDENTIAL_LIVE) {
        revocation_begin(credential);
        return;
    }
    /* One that is being minted finds out when that step is over. */
    if (list_linked(&credential->turn))
        timer_soon(&credential->timer, attempt_mint);
    waiters_wake(&credential->waiters, why);
}

static bool recover(struct keeper *keeper, const json_t *row, struct err *err)
{
    struct credential *credential =
        credential_new(keeper, json_incref(json_object_get(row, "facts")));
    const char *state = json_get_string(row, "state");

    if (!credential)
        return err_no_memory(err);
    credential->minted = json_incref(json_object_get(row, "minted"));
    credential->prints = json_incref(json_object_get(row, "prints"));
    if (!credential->prints && credential->minted)
        mask_list_add(credential);
    credential->made_at = json_get_integer(row, "made_at");
    credential->good_until = json_get_integer(row, "good_until");

    struct lease *lease = lease_by_id(keeper, credential_about(credential, "lease"));
    if (text_equal(state, "live") && lease && !lease->credential) {
        credential->state = CREDENTIAL_LIVE;
        attach(credential, lease);
        return true;
    }
    if (text_equal(state, "minting"))
        credential_note(credential, "credential.fail",
                        json_pack("{s:s, s:b}", "reason", "the broker stopped during the mint",
                                  "uncertain", true));
    else if (text_equal(state, "lingering"))
        credential->state = CREDENTIAL_LINGERING;
    else if (text_equal(state, "sweeping"))
        credential->state = CREDENTIAL_SWEEPING;
    revocation_begin(credential);
    return true;
}

bool credentials_recover(struct keeper *keeper, struct err *err)
{
    json_auto_t *rows = NULL;
    const char *name;
    json_t *row;

    if (!vault_load(keeper->store, VAULT_CREDENTIAL, &rows, err))
        return false;
    json_object_foreach (rows, name, row)
        if (!recover(keeper, row, err))
            return false;
    return true;
}
