#include "broker/keeper/model/lease.h"

#include "broker/keeper/model/mint.h"
#include "broker/record/lease_id.h"
#include "broker/wire/message.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/param.h>

#define NEW_TOKEN_HINT "get a new one with `chit-shim token GRANT`, or send no credential at all"

enum { TOKEN_RANDOM_SIZE = 32, LEASE_AUTOMATIC = 1, LEASES_MAX = 250000 };

static struct lease **bucket(int64_t number)
{
    return &keeper.leases[number % LEASE_BUCKETS];
}

struct lease *lease_by_number(int64_t number)
{
    struct lease *lease = keeper.leases[number % LEASE_BUCKETS];

    while (lease && lease->number != number)
        lease = lease->next;
    return lease;
}

struct lease *lease_by_id(const char *id)
{
    return lease_by_number(lease_id_parse(id));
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
    return err_set(err, why, NEW_TOKEN_HINT, "the token of lease %s %s",
                   lease_id_format(number).text,
                   why == ERR_TOKEN_EXPIRED ? "has expired" : "was revoked");
}

bool lease_by_token(struct task *task, const char *token, struct lease **out, struct err *err)
{
    struct reader in = reader_of_text(token);
    uint64_t claimed = 0; /* which no lease has */

    (void)(reader_skip(&in, TOKEN_START) && reader_number(&in, 10, INT64_MAX, &claimed));
    const int64_t number = (int64_t)claimed;
    struct lease *lease = lease_by_number(number);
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

static void make_current(struct grant *grant, struct lease *lease, const char *token)
{
    grant->current = lease;
    wipe_free(grant->current_token);
    grant->current_token = xstrdup(token);
}

static void forget(struct lease *lease, const struct err *why)
{
    struct grant *grant = lease->grant;
    struct lease **at = bucket(lease->number);

    while (*at != lease)
        at = &(*at)->next;
    *at = lease->next;
    keeper.lease_count--;
    task_root(grant->task)->lease_count--;
    list_remove(&lease->node);
    list_remove(&lease->recorded.node);
    timer_stop(&lease->expiry);
    if (grant->current == lease)
        make_current(grant, NULL, NULL);
    mint_retire(lease->credential, why);
    free(lease);
}

void lease_end(struct lease *lease, enum err_code why)
{
    struct task *task = lease->grant->task;
    struct dead_lease *dead = &task->dead[task->dead_count++ % DEAD_LEASES];
    struct err err;

    *dead = (struct dead_lease){.number = lease->number, .code = why};
    memcpy(dead->token_hash, lease->token_hash, sizeof dead->token_hash);
    journal_keep_lease_end(lease->number);
    refuse_dead(&err, why, lease->number);
    forget(lease, &err);
}

static void record_end(const struct lease *lease, enum event event, const char *reason,
                       const struct actor *by)
{
    struct record_draft record = grant_record(lease->grant, lease->number, event, by);

    json_put_text(&record.out, "reason", reason);
    journal_keep(&record);
}

void lease_revoke(struct lease *lease, const char *reason, const struct actor *by)
{
    record_end(lease, EVENT_REVOKE, reason, by);
    lease_end(lease, ERR_TOKEN_REVOKED);
}

static void expire(struct timer *timer)
{
    struct lease *lease = OWNER(timer, lease, expiry);

    if (list_linked(&lease->recorded.node)) {
        timer_after(timer, 1, expire);
        return;
    }
    record_end(lease, EVENT_EXPIRE, "its lifetime is over", NULL);
    lease_end(lease, ERR_TOKEN_EXPIRED);
}

static struct lease *adopt(struct grant *grant, const struct lease_row *row, const char *token)
{
    struct lease *lease = xmalloc(sizeof *lease);

    *lease = (struct lease){.next = *bucket(row->number),
                            .grant = grant,
                            .number = row->number,
                            .issued_at = row->issued_at,
                            .expires_at = row->expires_at,
                            .deadline = row->deadline,
                            .automatic = row->flags & LEASE_AUTOMATIC};
    memcpy(lease->token_hash, row->token_hash, sizeof lease->token_hash);
    *bucket(row->number) = lease;
    keeper.lease_count++;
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
    return (size_t)MIN(MAX(root->facts.rate, RATE_DEFAULT) * BURST_SECONDS, LEASES_MAX);
}

static bool plan_row(struct grant *grant, const struct lease_order *order, struct lease_row *row,
                     struct err *err)
{
    struct task *task = grant->task;
    const struct task *root = task_root(task);
    int64_t ttl = MIN(order->ttl ? order->ttl : grant->terms->ttl, grant->terms->max_ttl);
    int64_t now = clock_boot();

    if (now >= task->facts.deadline)
        return err_set(err, ERR_TOKEN_EXPIRED, "start a new task",
                       "the task's deadline has passed");
    if (root->lease_count >= leases_allowed(root))
        return err_set(err, ERR_LIMIT, "reuse a token, or give some back with `chit-shim revoke`",
                       "the task already has %zu live leases", root->lease_count);
    memcpy(row->task, task->id, sizeof row->task);
    memcpy(row->grant, grant->id, sizeof row->grant);
    row->issued_at = clock_wall();
    row->deadline = MIN(now + ttl, task->facts.deadline);
    row->expires_at = row->deadline == task->facts.deadline
                          ? task->facts.expires_at
                          : MIN(row->issued_at + ttl, task->facts.expires_at);
    row->flags = order->automatic ? LEASE_AUTOMATIC : 0;
    return journal_next_seq(&row->number, err);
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

static bool record_issue(struct grant *grant, const struct lease_order *order,
                         const struct lease_row *row, struct err *err)
{
    const struct scope_terms *terms = grant->terms;
    struct record_draft record = grant_record(grant, row->number, EVENT_ISSUE, NULL);
    struct buf *out = &record.out;

    json_put_string(out, "digest", terms->digest);
    json_put_open(out, "params", '{');
    json_put_members(out, terms->params);
    json_put_close(out, '}');
    json_put_string(out, "delivery", terms->direct ? "direct" : "proxy");
    if (terms->own_credential)
        json_put_bool(out, "own_credential", true);
    json_put_time(out, "expires_at", row->expires_at);
    json_put_bool(out, "automatic", order->automatic);
    json_put_string(out, "reason", order->reason);
    consent_put(out, order->consent.approval ? &order->consent : &grant_root(grant)->consent);
    if (terms->direct) {
        json_put_bool(out, "uses_recorded", false);
        json_put_value(out, "unenforced", json_object_get(terms->bound, "unenforced"));
    }
    return journal_write(&record, err);
}

bool lease_issue(struct grant *grant, const struct lease_order *order, struct lease **out,
                 struct buf *token, struct err *err)
{
    struct lease_row row = {0};

    if (!plan_row(grant, order, &row, err))
        return false;
    make_token(&row, token);
    if (!record_issue(grant, order, &row, err))
        return false;
    struct lease *lease = adopt(grant, &row, buf_text(token));
    task_count(grant->task, COUNT_LEASES, 1);
    journal_wait(&lease->recorded, recorded);
    if (!lease_row_put(keeper.store, &row, err))
        return journal_fail(err);
    *out = lease;
    return true;
}

struct lease_facts lease_facts(const struct lease *lease)
{
    const struct grant *grant = lease->grant;
    struct lease_facts facts = {.number = lease->number,
                                .issued_at = lease->issued_at,
                                .expires_at = lease->expires_at,
                                .usable_until = tracked_usable_until(lease->credential),
                                .direct = grant->terms->direct};

    memcpy(facts.task, grant->task->id, sizeof facts.task);
    memcpy(facts.grant, grant->id, sizeof facts.grant);
    memccpy(facts.template, grant->terms->template, '\0', sizeof facts.template - 1);
    return facts;
}

void lease_put_view(struct buf *out, const struct lease_facts *facts)
{
    json_put_open(out, NULL, '{');
    json_put_string(out, "id", lease_id_format(facts->number).text);
    json_put_string(out, "task", facts->task);
    json_put_string(out, "grant", facts->grant);
    json_put_string(out, "template", facts->template);
    json_put_string(out, "delivery", facts->direct ? "direct" : "proxy");
    json_put_time(out, "issued_at", facts->issued_at);
    json_put_time(out, "expires_at", facts->expires_at);
    if (facts->direct)
        json_put_time(out, "usable_until", facts->usable_until);
    json_put_close(out, '}');
}

static bool recover_lease(void *context, const struct lease_row *row, UNUSED struct err *err)
{
    struct task **task = context; /* of the last row, which is usually that of the next */

    if (!*task || !text_equal((*task)->id, row->task))
        *task = task_find(row->task);
    struct grant *grant = *task ? grant_by_id(*task, row->grant) : NULL;
    if (grant)
        adopt(grant, row, NULL);
    else
        journal_keep_lease_end(row->number);
    return true;
}

bool leases_recover(struct err *err)
{
    struct task *task = NULL;

    return lease_row_each(keeper.store, recover_lease, &task, err);
}
