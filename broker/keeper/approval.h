/* Questions to a person. They live in memory only: after a restart nothing is approved that was
 * not recorded as allowed, and the agent asks again. */
#pragma once

#include "broker/keeper/link.h"

enum { APPROVALS_MAX = 16 }; /* pending, in a task and its subtasks */

struct approval {
    struct list node, of_task;
    char id[ID_SIZE];
    struct task *task;
    struct grant *grant;
    struct grant *proposed; /* the same, if the agent asks for a grant that the task lacks */
    enum approval_level level;
    json_t *details; /* summary, and origin, action and reason where there are any */
    json_t *query;   /* the action's, which the approver sees and no record holds */
    int64_t created_at, expires_at;
    struct list waiters;
    bool polled;   /* the agent API has answered 202, so the agent will come back for the answer */
    bool answered; /* and this is kept until it does */
    json_t *approved;
    struct err refusal;
    struct timer timer;
};

/* `grant` is the one that is asked about: the ask's own, or one of the task at the top. */
bool approval_is_needed(const struct ask *ask, struct grant *grant, enum approval_level level);
/* Makes a proxied request wait for the answer. */
MUST_USE bool approval_await(struct ask *ask, struct grant *grant, enum approval_level level,
                             struct err *err);
/* For the agent API, which does not wait. Gives the approval that is pending for ask->grant, new
 * if need be; or NULL if it has been allowed since. A new one takes *proposed, if that is set. */
MUST_USE bool approval_poll(struct ask *ask, enum approval_level level, struct grant **proposed,
                            const char *reason, struct approval **pending, struct err *err);
/* The ask no longer waits. */
void approval_leave(struct ask *ask);
bool approval_is_pending(const struct grant *grant);

MUST_USE bool approval_allow(struct approval *approval, const struct actor *by, const char *reason,
                             struct err *err);
void approval_deny(struct approval *approval, const struct actor *by, const char *reason);
/* Those of the task; with a grant, only that grant's. What waits is refused with `code`. */
void approvals_cancel(struct task *task, const struct grant *grant, enum err_code code,
                      const char *reason);
json_t *approval_view(const struct approval *approval);

/* Runs the settings' notify command, if there is one, with the view on its standard input. */
void notify(struct task *task, const json_t *view);
