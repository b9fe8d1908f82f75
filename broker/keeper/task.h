/* Tasks and their grants. A subtask borrows its parent's scopes, and counts against its limits. */
#pragma once

#include "broker/keeper/keeper.h"
#include "broker/keeper/rate.h"
#include "broker/policy/policy.h"

enum {
    GRANTS_MAX = 64,
    UIDS_MAX = 32,
    TASKS_MAX = 4096,
    SUBTASK_DEPTH_MAX = 4,
    SUBTASKS_MAX = 32, /* live, under one task */
    RATE_DEFAULT = 200,
    RATE_MAX = 10000000,
    BURST_SECONDS = 20,
    DEAD_LEASES = 16,
};

struct grant {
    char id[ID_SIZE];
    struct task *task;
    struct grant *parent; /* in the parent task, which then owns `scope` and `document` */
    struct scope *scope;
    const struct scope_terms *terms;
    json_t *document; /* the template as it was then */
    json_t *approved; /* {"approval", "approver"} once somebody allowed it; at the root */
    bool suspended;
    int64_t uses; /* its own and its subtasks' */
    struct list leases;
    struct lease *current; /* what requests without a token, and credential helpers, reuse */
    char *current_token;   /* NULL after a restart, since only its hash is stored */
};

/* Enough of a lease that ended lately to tell its holder why. */
struct dead_lease {
    int64_t number;
    uint8_t token_hash[TOKEN_HASH_SIZE];
    enum err_code code;
};

struct task {
    struct list node;
    struct keeper *keeper;
    struct task *parent;
    struct list subtasks, sibling; /* the live ones, oldest first; in its parent's */
    char id[ID_SIZE];
    char *dir;
    /* What never changes: name, parent, uid, user, uids, ask, rate, created_at, expires_at,
     * deadline, boot_id, ca, and owner_pid and owner_start if it is attached. */
    json_t *facts;
    struct actor creator;
    int64_t expires_at, deadline, rate;

    struct grant *grants[GRANTS_MAX];
    const struct scope *scopes[GRANTS_MAX];
    size_t grant_count;

    int64_t counters[TASK_COUNTERS];      /* its own and its subtasks' */
    size_t lease_count, credential_count; /* live; at the root */
    struct limiter limiter;               /* at the root */
    struct bucket notices;                /* at the root */
    struct bucket strangers;              /* records of connections from other users */
    int64_t over_rate;                    /* refusals that wait for their summary record */
    json_t *refusal;                      /* the latest */
    json_t *followed; /* URLs that were open at a stop; only gateways look inside */
    struct dead_lease dead[DEAD_LEASES];
    size_t dead_count;

    int listener;       /* -1 while it is parked */
    size_t descriptors; /* that are promised to it */
    struct list parking;
    struct link *link;
    unsigned gateway_failures;
    struct watch connection, owner;
    struct timer expiry, save_counters, summary, relisten;
    struct waiter guard;
    struct list approvals;
    bool marked, ended;
};

/* task.c */

/* From facts, which it keeps a reference to. It is not live until task_activate. */
MUST_USE bool task_new(struct keeper *keeper, const char *id, json_t *facts, struct task *parent,
                       struct task **out, struct err *err);
void task_drop(struct task **slot);
/* Makes it live. This cannot fail. */
void task_activate(struct task *task);
struct task *task_find(const struct keeper *keeper, const char *id);
/* The live task after `at` among `top` and all below it, parents first; NULL after the last. */
struct task *task_next_within(const struct task *at, const struct task *top);
struct task *task_root(struct task *task);
bool task_within(const struct task *task, const struct task *ancestor);
bool task_uses_secret(const struct task *task, const char *secret);
/* Ends it and its subtasks at once, whatever the disk does. `by` may be NULL. */
void task_end(struct task *task, const char *reason, const struct actor *by);
/* Adds to a counter of the task, of those above it, and of the broker. */
void task_count(struct task *task, enum counter counter, int change);
/* {"event", "task", "uid", "user"}; the user is `by`, or else the task's creator. */
json_t *task_record(const struct task *task, const char *event, const struct actor *by);

/* task_open.c */

/* Listens on its socket and watches the process that it is attached to. ERR_CONFLICT if that has
 * gone; any other failure may pass. */
MUST_USE bool task_open(struct task *task, struct err *err);
void task_close(struct task *task);
/* Leaves a live task for tasks_unpark to open. */
void task_park(struct task *task);
/* Opens the parked tasks that it can, and tries the rest again each second. */
void tasks_unpark(struct keeper *keeper);
/* Fails while any are parked, and says how many and why. */
MUST_USE bool tasks_check_unparked(const struct keeper *keeper, struct err *err);

/* rate.c */

/* Charges it for a subtask or an approval. Each has a sync to itself, for which all tasks wait. An
 * ask that fails with this ERR_RATE is run again in its turn, so it must have changed nothing. */
MUST_USE bool task_charge_sync(struct task *task, struct err *err);

/* task_create.c */

/* Whether the caller may use a template; NULL allows all. */
typedef bool template_gate(const void *context, const char *template, struct err *err);

struct task_order {
    const json_t *body;
    struct task *parent;
    struct actor creator;
    pid_t owner; /* the task ends when this process does; 0 for none */
    template_gate *gate;
    const void *gate_context;
};

/* Durable when it returns. */
MUST_USE bool task_create(struct keeper *keeper, const struct task_order *order, struct task **out,
                          struct err *err);

/* task_dir.c */

/* Prepares the runtime directory, and takes its lock. */
MUST_USE bool runtime_open(struct keeper *keeper, struct err *err);
char *task_dir_path(const struct keeper *keeper, const struct task *parent, const char *id);
MUST_USE bool task_dir_create(const struct task *task, struct err *err);
/* For a revocation that is not durable yet. While commits fail, the directory carries a mark, which
 * needs no room on the disk, and with which a restart ends the task. */
void task_dir_guard(struct task *task);
/* Sets *fault if the directory does not let the task live on after a restart. */
MUST_USE bool task_dir_check(const struct task *task, const char **fault, struct err *err);
/* Removes the directories that belong to no task. */
void runtime_sweep(const struct keeper *keeper);

/* task_row.c */

/* A store_change_fn whose context is a task. */
MUST_USE bool task_put(struct store *store, void *context, struct err *err);
/* Keeps the task's row, or its counters' row, for the next commit. */
void task_save(struct task *task);
void task_save_counters(struct task *task);
/* Brings back what the store holds, and ends what did not survive. */
MUST_USE bool tasks_recover(struct keeper *keeper, struct err *err);

/* grant.c */

/* From NAME:key=value,...; checked against its secret. It is not yet among the task's grants. */
MUST_USE bool grant_from_text(struct task *task, const char *text, struct grant **out,
                              struct err *err);
MUST_USE bool grant_from_document(struct task *task, json_t *document, const json_t *params,
                                  struct grant **out, struct err *err);
MUST_USE bool grant_inherit(struct task *task, struct grant *parent, struct grant **out,
                            struct err *err);
void grant_drop(struct grant **slot);
/* Takes *grant on success. */
MUST_USE bool grant_attach(struct grant **grant, struct err *err);
/* Attaches it to a running task, durably, with a `grant.add` record that also has `fields`. The
 * record of its `cause`, which may be NULL, goes into the same commit. Takes `fields`. */
MUST_USE bool grant_add(struct grant **grant, const struct actor *by, json_t *fields,
                        const json_t *cause, struct err *err);
/* By id, template name or text; a NULL name is the task's only grant. */
MUST_USE bool grant_find(const struct task *task, const char *name, struct grant **out,
                         struct err *err);
struct grant *grant_by_id(const struct task *task, const char *id);
struct grant *grant_root(struct grant *grant);
ptrdiff_t grant_index(const struct grant *grant);
bool grant_within(const struct grant *grant, const struct grant *ancestor);
bool grant_is_suspended(const struct grant *grant);
/* Refuses one that is suspended or spent. */
MUST_USE bool grant_check_usable(struct grant *grant, struct err *err);
/* Refuses a direct one whose credential would get round a rule of another grant. */
MUST_USE bool grant_check_direct(struct grant *grant, struct err *err);
void grant_count_use(struct grant *grant, int change);
/* Ends its leases and transfers, and those of the subtasks that hold it. */
void grant_suspend(struct grant *grant, const char *reason, const struct actor *by);
MUST_USE bool grant_resume(struct grant *grant, const struct actor *by, struct err *err);
/* task_record, with grant, template and secret. */
json_t *grant_record(const struct grant *grant, const char *event, const struct actor *by);

/* view.c: the forms of the two APIs */

json_t *grant_view(const struct grant *grant, bool pending);
json_t *task_grants_view(const struct task *task);
json_t *askable_view(const struct task *task);
json_t *task_view(const struct task *task);
json_t *task_tree_view(const struct task *top);

/* catalog.c */

MUST_USE bool catalog_load(struct keeper *keeper, struct err *err);
/* An applied template's document, or else a built-in one's. */
json_t *catalog_template(const struct keeper *keeper, const char *name, struct err *err);
json_t *catalog_secret(const struct keeper *keeper, const char *name, struct err *err);
/* NULL for a grant without a secret. */
json_t *grant_secret(const struct grant *grant);
const struct provider *secret_provider(const json_t *secret, struct err *err);
/* Stores a row, or deletes it if `value` is NULL, with its record; then does the same in memory. */
MUST_USE bool catalog_change(struct keeper *keeper, enum vault_kind kind, const char *name,
                             json_t *value, json_t *record, struct err *err);
