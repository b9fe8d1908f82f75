#include "broker/keeper/lease.h"

#include "broker/keeper/credential.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define TOKEN_START "chit_v1_"
#define NEW_TOKEN_HINT "get a new one with `chit-shim token GRANT`, or send no credential at all"

enum { TOKEN_RANDOM_SIZE = 32, LEASE_AUTOMATIC = 1, LEASES_MAX = 250000 };

struct short_text lease_id(int64_t number)
{
    struct short_text id;

    (void)snprintf(id.text, sizeof id.text, "l-%" PRId64, number);
    return id;
}

static struct lease **bucket(struct keeper *keeper, int64_t number)
{
    return &keeper->leases[number % LEASE_BUCKETS];
}

struct lease *lease_by_number(const struct keeper *keeper, int64_t number)
{
    struct lease *lease = keeper->leases[number % LEASE_BUCKETS];

    while (lease && lease->number != number)
        lease = lease->next;
    return lease;
}

/* 0, which no lease has, if the text does not start that way. */
static int64_t take_number(struct reader *in, const char *prefix)
{
    uint64_t number;

    return reader_skip(in, prefix) && reader_number(in, 10, INT64_MAX, &number) ? (int64_t)number
                                                                                : 0;
}

struct lease *lease_by_id(const struct keeper *keeper, const char *id)
{
    struct reader in = reader_of_text(id);
    int64_t number = take_number(&in, "l-");

    return in.left ? NULL : lease_by_number(keeper, number);
}

bool lease_is_live(const struct lease *lease)
{
    return lease && clock_boot() < lease->deadline;
}

static void hash_token(const char *token, uint8_t hash[TOKEN_HASH_SIZE])
{
    (void)crypto_generichash(hash, TOKEN_HASH_SIZE, (const uint8_t *)token, strlen(token), NULL, 0);
}

static bool refuse_dead(struct err *err, enum err_code why, int64_t number)
{
    return err_set(err, why, NEW_TOKEN_HINT, "the token of lease %s %s", lease_id(number).text,
                   why == ERR_TOKEN_EXPIRED ? "has expired" : "was revoked");
}

bool lease_by_token(struct task *task, const char *token, struct lease **out, struct err *err)
{
    struct reader in = reader_of_text(token);
    int64_t number = take_number(&in, TOKEN_START);
    struct lease *lease = lease_by_number(task->keeper, number);
    uint8_t hash[TOKEN_HASH_SIZE];

    hash_token(token, hash);
    if (lease && lease->grant->task == task &&
        sodium_memcmp(hash, lease->token_hash, sizeof hash) == 0) {
        if (!lease_is_live(lease))
            return refuse_dead(err, ERR_TOKEN_EXPIRED, number);
        *out = lease;
        return true;
    }
    for (size_t i = 0; number && i < DEAD_LEASES; i++)
        if (task->dead[i].number == number &&
            sodium_memcmp(hash, task->dead[i].token_hash, sizeof hash) == 0)
            return refuse_dead(err, task->dead[i].code, number);
    return err_set(err, ERR_TOKEN_UNKNOWN, NEW_TOKEN_HINT,
                   "the token is unknown here: it has ended, or belongs to another task");
}

json_t *lease_record(const struct grant *grant, int64_t number, const char *event,
                     const struct actor *by)
{
    json_t *record = grant_record(grant, event, by);

    if (json_object_set_new_nocheck(record, "lease", json_string(lease_id(number).text)) < 0)
        json_decref(MOVE(record));
    return record;
}

static void make_current(struct grant *grant, struct lease *lease, const char *token)
{
    grant->current = lease;
    wipe_free(grant->current_token);
    grant->current_token = token ? strdup(token) : NULL;
}

static void forget(struct lease *lease, const struct err *why)
{
    struct grant *grant = lease->grant;
    struct keeper *keeper = grant->task->keeper;
    struct lease **at = bucket(keeper, lease->number);

    while (*at != lease)
        at = &(*at)->next;
    *at = lease->next;
    keeper->lease_count--;
    task_root(grant->task)->lease_count--;
    list_remove(&lease->node);
    list_remove(&lease->recorded.node);
    timer_stop(&lease->expiry);
    if (grant->current == lease)
        make_current(grant, NULL, NULL);
    credential_retire(lease->credential, why);
    free(lease);
}

void lease_end(struct lease *lease, enum err_code why)
{
    struct task *task = lease->grant->task;
    struct dead_lease *dead = &task->dead[task->dead_count++ % DEAD_LEASES];
    struct err err;

    *dead = (struct dead_lease){.number = lease->number, .code = why};
    memcpy(dead->token_hash, lease->token_hash, sizeof dead->token_hash);
    journal_keep_lease_end(task->keeper, lease->number);
    refuse_dead(&err, why, lease->number);
    forget(lease, &err);
}

static void record_end(const struct lease *lease, const char *event, const char *reason,
                       const struct actor *by)
{
    journal_keep(lease->grant->task->keeper,
                 json_join(lease_record(lease->grant, lease->number, event, by),
                           json_pack("{s:o}", "reason", json_text(reason))));
}

void lease_revoke(struct lease *lease, const char *reason, const struct actor *by)
{
    record_end(lease, "revoke", reason, by);
    lease_end(lease, ERR_TOKEN_REVOKED);
}

static void expire(struct timer *timer)
{
    struct lease *lease = OWNER(timer, lease, expiry);

    if (list_linked(&lease->recorded.node)) {
        timer_after(timer, 1, expire);
        return;
    }
    record_end(lease, "expire", "its lifetime is over", NULL);
    lease_end(lease, ERR_TOKEN_EXPIRED);
}

static struct lease *adopt(struct grant *grant, const struct lease_row *row, const char *token)
{
    struct keeper *keeper = grant->task->keeper;
    struct lease *lease = malloc(sizeof *lease);

    if (!lease)
        return NULL;
    *lease = (struct lease){.next = *bucket(keeper, row->number),
                            .grant = grant,
                            .number = row->number,
                            .issued_at = row->issued_at,
                            .expires_at = row->expires_at,
                            .deadline = row->deadline,
                            .automatic = row->flags & LEASE_AUTOMATIC};
    memcpy(lease->token_hash, row->token_hash, sizeof lease->token_hash);
    *bucket(keeper, row->number) = lease;
    keeper->lease_count++;
    task_root(grant->task)->lease_count++;
    list_append(&grant->leases, &lease->node);
    timer_at(&lease->expiry, lease->deadline, expire);
    if (lease->automatic)
        make_current(grant, lease, token);
    return lease;
}

static void recorded(struct waiter *waiter, const struct err *failure)
{
    struct lease *lease = OWNER(waiter, lease, recorded);

    if (!failure)
        return;
    task_count(lease->grant->task, COUNT_LEASES, -1);
    forget(lease, failure);
}

/* Live, in a task and its subtasks. They can all end at one moment, and every task then waits for
 * their records, so a task holds no more than it may ask for in one burst. */
static size_t leases_allowed(const struct task *root)
{
    return (size_t)MIN(MAX(root->rate, RATE_DEFAULT) * BURST_SECONDS, LEASES_MAX);
}

static bool plan_row(struct grant *grant, const struct lease_order *order, struct lease_row *row,
                     struct err *err)
{
    struct task *task = grant->task;
    const struct task *root = task_root(task);
    int64_t ttl = MIN(order->ttl ? order->ttl : grant->terms->ttl, grant->terms->max_ttl);
    int64_t now = clock_boot();

    if (now >= task->deadline)
        return err_set(err, ERR_TOKEN_EXPIRED, "start a new task",
                       "the task's deadline has passed");
    if (root->lease_count >= leases_allowed(root))
        return err_set(err, ERR_LIMIT, "reuse a token, or give some back with `chit-shim revoke`",
                       "the task already has %zu live leases", root->lease_count);
    memcpy(row->task, task->id, sizeof row->task);
    memcpy(row->grant, grant->id, sizeof row->grant);
    row->issued_at = clock_wall();
    row->deadline = MIN(now + ttl, task->deadline);
    row->expires_at = row->deadline == task->deadline ? task->expires_at
                                                      : MIN(row->issued_at + ttl, task->expires_at);
    row->flags = order->automatic ? LEASE_AUTOMATIC : 0;
    return journal_next_seq(task->keeper, &row->number, err);
}

/* The number lets the keeper find the lease without an index on a random key. */
static void make_token(struct lease_row *row, struct buf *token)
{
    uint8_t random[TOKEN_RANDOM_SIZE];

    randombytes_buf(random, sizeof random);
    buf_printf(token, TOKEN_START "%" PRId64 "_", row->number);
    buf_add_hex(token, random, sizeof random);
    sodium_memzero(random, sizeof random);
    hash_token(buf_text(token), row->token_hash);
}

static json_t *issue_record(struct grant *grant, const struct lease_order *order,
                            const struct lease_row *row)
{
    const struct scope_terms *terms = grant->terms;
    json_t *approved = order->approved ? order->approved : grant_root(grant)->approved;
    json_t *record =
        json_join(lease_record(grant, row->number, "issue", NULL),
                  json_pack("{s:s, s:O, s:s, s:o, s:b, s:s*}", "digest", terms->digest, "params",
                            terms->params, "delivery", terms->direct ? "direct" : "proxy",
                            "expires_at", json_time(row->expires_at), "automatic", order->automatic,
                            "reason", order->reason));

    if (approved)
        record = json_join(record, json_incref(approved));
    if (terms->direct)
        record = json_join(record, json_pack("{s:b, s:O*}", "uses_recorded", false, "unenforced",
                                             json_object_get(terms->bound, "unenforced")));
    return record;
}

bool lease_issue(struct grant *grant, const struct lease_order *order, struct lease **out,
                 struct buf *token, struct err *err)
{
    struct keeper *keeper = grant->task->keeper;
    struct lease_row row = {0};

    if (!plan_row(grant, order, &row, err))
        return false;
    make_token(&row, token);
    if (!buf_check(token, err) || !journal_write(keeper, issue_record(grant, order, &row), err))
        return false;
    struct lease *lease = adopt(grant, &row, buf_text(token));
    if (!lease)
        return err_no_memory(err) || journal_spoil(keeper, err);
    task_count(grant->task, COUNT_LEASES, 1);
    journal_wait(keeper, &lease->recorded, recorded);
    if (!lease_row_put(keeper->store, &row, err))
        return journal_spoil(keeper, err);
    *out = lease;
    return true;
}

struct lease_facts lease_facts(const struct lease *lease)
{
    const struct grant *grant = lease->grant;
    struct lease_facts facts = {.number = lease->number,
                                .issued_at = lease->issued_at,
                                .expires_at = lease->expires_at,
                                .usable_until = credential_usable_until(lease->credential),
                                .direct = grant->terms->direct};

    memcpy(facts.task, grant->task->id, sizeof facts.task);
    memcpy(facts.grant, grant->id, sizeof facts.grant);
    memccpy(facts.template, grant->terms->template, '\0', sizeof facts.template - 1);
    return facts;
}

json_t *lease_view(const struct lease_facts *facts)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:o, s:o, s:o*}", "id",
                     lease_id(facts->number).text, "task", facts->task, "grant", facts->grant,
                     "template", facts->template, "delivery", facts->direct ? "direct" : "proxy",
                     "issued_at", json_time(facts->issued_at), "expires_at",
                     json_time(facts->expires_at), "usable_until",
                     facts->direct ? json_time(facts->usable_until) : NULL);
}

struct recovery {
    struct keeper *keeper;
    struct task *task; /* of the last row, which is usually that of the next */
};

static bool recover_lease(void *context, const struct lease_row *row, struct err *err)
{
    struct recovery *recovery = context;

    if (!recovery->task || !text_equal(recovery->task->id, row->task))
        recovery->task = task_find(recovery->keeper, row->task);
    struct grant *grant = recovery->task ? grant_by_id(recovery->task, row->grant) : NULL;
    if (grant)
        return adopt(grant, row, NULL) || err_no_memory(err);
    journal_keep_lease_end(recovery->keeper, row->number);
    return true;
}

bool leases_recover(struct keeper *keeper, struct err *err)
{
    struct recovery recovery = {.keeper = keeper};

    return lease_row_each(keeper->store, recover_lease, &recovery, err);
}
