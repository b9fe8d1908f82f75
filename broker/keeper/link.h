/* The keeper's end of the channel to one task's gateway. The task is known from the link that a
 * message arrives on, and from nothing in the message. */
#pragma once

#include "broker/keeper/task.h"

struct link {
    struct list node;
    struct task *task; /* NULL once it is closed */
    struct child *child;
    int fd;
    bool blocked, spoke;
    struct watch watch;
    struct buf in, out;
    struct timer flush, pause;
    struct list asks, uses;
    size_t ask_count, use_count;
};

struct ask;
/* Starts or continues an ask. On true it has been answered or is waiting; on false it is refused
 * with *err. */
typedef bool ask_fn(struct ask *ask, struct err *err);

/* A gateway's question. Whenever it has had to wait, it is judged again from the start. */
struct ask {
    struct list node;
    struct link *link;
    struct task *task;
    json_t *message, *answer;
    ask_fn *run;
    size_t size;         /* of the message */
    struct queue *queue; /* in which it waits for its turn */
    struct timer throttle;
    struct waiter waiter;
    struct action *action;
    struct grant *grant; /* that it was judged by, or that came nearest */
    char rule[sizeof((struct decision *)0)->rule];
    int64_t lease;             /* its number, or 0 */
    bool owns_lease;           /* issued for this ask alone, and of no use if it fails */
    struct approval *approval; /* that it waits for */
    json_t *approved;          /* {"approval", "approver"}, for this ask alone */
    struct use *use;           /* written, but not yet durable */
    bool unrecorded;           /* a refusal is no event: nothing was asked for */
};

/* link.c */

/* Starts a gateway at the task's next connection. */
MUST_USE bool link_await(struct task *task, struct err *err);
/* Takes the message. */
void link_send(struct link *link, json_t *message);
/* Reads nothing from the gateway for a while. */
void link_pause(struct link *link, int64_t ms);
/* These two accept NULL. `what` is "lease" or "grant". */
void link_cut(struct link *link, const char *what, const char *id);
void link_close(struct link *link, const char *reason);
/* To the gateways of the task and its subtasks; to all if it is NULL. */
void links_send_routes(const struct keeper *keeper, const struct task *task);
void links_drain(const struct keeper *keeper);

/* ask.c */

/* False if the gateway broke the protocol. `size` is the message's length. */
MUST_USE bool ask_receive(struct link *link, json_t *message, size_t size, struct err *err);
void ask_free(struct ask *ask);
void ask_run(struct ask *ask);
/* Refuses it without a record of its own. */
void ask_fail(struct ask *ask, const struct err *err);
/* These take `answer`, and return true for an ask_fn to return. The second answers after the next
 * commit, with 503 if that fails. The third, for ending access, answers after it either way. */
bool ask_answer(struct ask *ask, json_t *answer);
bool ask_answer_recorded(struct ask *ask, json_t *answer);
bool ask_answer_regardless(struct ask *ask, json_t *answer);
/* Runs the ask again when the list is woken, or refuses it with the failure. */
bool ask_wait(struct ask *ask, struct list *waiters);

/* rate.c */

/* Runs a new ask, now or in its turn, or refuses it if the queue is full. */
void rate_admit(struct ask *ask);
/* Queues an ask that task_charge_sync turned down. False if that queue is full. */
bool rate_await_sync(struct ask *ask);
/* Ends a queued ask whose client has hung up. */
void rate_cancel(struct ask *ask);
/* Takes an ask out of its queue, if it is in one. */
void rate_leave(struct ask *ask);
/* Writes the summary record of the refusals over the rate. */
void refusals_summarise(struct task *task);

/* use.c */

ask_fn use_connect, use_request;

/* agent_api.c */

/* NULL for an unknown call. */
ask_fn *agent_call_find(const char *name);
/* Whether it would end a live lease or subtask, which must work even over the rate. */
bool agent_call_ends_access(const struct ask *ask);
