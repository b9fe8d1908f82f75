/* The keeper's state. One thread owns all of it. */
#pragma once

#include "base/clock.h"
#include "base/index.h"
#include "base/log.h"
#include "base/text.h"
#include "broker/keeper/admin.h"
#include "broker/keeper/changes.h"
#include "broker/keeper/descriptors.h"
#include "broker/keeper/journal.h"
#include "broker/keeper/unfinished.h"

enum counter {
    COUNT_LEASES,
    COUNT_USES,
    COUNT_REFUSALS,
    TASK_COUNTERS, /* a task has those above */
    COUNT_COMMITS = TASK_COUNTERS,
    COUNT_COMMIT_FAILURES,
    COUNT_MINTS,
    COUNT_MINT_FAILURES,
    COUNT_REVOCATIONS,
    COUNT_GATEWAY_STARTS,
    COUNTERS,
};

enum { LEASE_BUCKETS = 1 << 16, BOOT_ID_SIZE = 40 };

struct keeper {
    struct settings settings;
    struct store *store;
    struct journal journal;
    struct unfinished unfinished;
    struct changes changes;
    json_t *roles; /* from roles_load */
    struct upstream *upstream;
    json_t *upstream_settings;
    char *gateway_program;
    char boot_id[BOOT_ID_SIZE];
    int64_t started_at, approval_timeout;
    bool stopping;
    int64_t stop_by; /* clock_boot */
    json_t *stop_record;
    struct watch signals;

    json_t *secrets, *templates, *builtins; /* by name */
    json_t *pauses; /* by secret: the clock_boot before which its upstream wants no call */
    json_t *ended;  /* how the latest tasks ended, by id, oldest first */
    struct list tasks, credentials, approvals, links;
    size_t task_count;
    struct index tasks_by_id;
    struct index credentials_by_secret, credentials_by_id; /* of groups */
    struct descriptors descriptors;
    struct list parked; /* tasks that could not be opened yet; see task_open.c */
    struct err why_parked;
    struct list mints; /* credentials that wait for descriptors */
    struct timer unpark, next_mint;
    struct lease *leases[LEASE_BUCKETS]; /* by number */
    size_t lease_count;
    char last_asker[ID_SIZE]; /* the task at the top, of the latest ask */
    int64_t shared_until;     /* clock_boot: until then, several tasks count as busy */
    int64_t counters[COUNTERS];
};

/* Who caused a record. */
struct actor {
    uid_t uid;
    const char *user;
};

/* Refuses new work, and lets the gateways finish theirs. */
void keeper_stop(struct keeper *keeper, const struct actor *by);
/* Runs the broker until it has stopped. `start` is what `chit serve` hands over. */
MUST_USE bool keeper_run(struct keeper *keeper, json_t *start, struct err *err);

/* Adds the members of `fields` to `object` and returns it. Takes both; if either is NULL for lack
 * of memory, so is the result. */
json_t *json_join(json_t *object, json_t *fields);
/* Sets *ms from an optional duration in a request. */
MUST_USE bool request_duration(const json_t *body, const char *key, int64_t *ms, struct err *err);
/* Sets *out from an optional string in a request. */
MUST_USE bool request_text(const json_t *body, const char *key, size_t max, const char **out,
                           struct err *err);
/* Checks an optional array of strings in a request. */
MUST_USE bool request_texts(const json_t *body, const char *key, size_t max_count, struct err *err);
/* In ASCII order, so that later ids sort later; without letters that read as digits. */
#define ID_DIGITS "0123456789abcdefghjkmnpqrstvwxyz"
/* Fills an id: the letter, a dash, then `stamp` digits of the time and `random` random ones. */
void id_make(char id[ID_SIZE], char letter, int stamp, int random);

enum { REASON_MAX = 1000, GRANT_TEXT_MAX = 4096 };
