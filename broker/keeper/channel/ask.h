/* A gateway's questions: waiting, answering, and recording refusals. */
#pragma once

#include "broker/keeper/channel/link.h"
#include "broker/keeper/model/approval.h"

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
    size_t size;             /* of the message */
    struct ask_queue *queue; /* in which it waits for its turn */
    struct timer throttle;
    struct waiter waiter;
    struct action *action;
    struct grant *grant; /* that it was judged by, or that came nearest */
    char rule[sizeof((struct decision *)0)->rule];
    int64_t lease;             /* its number, or 0 */
    bool owns_lease;           /* issued for this ask alone, and of no use if it fails */
    struct approval *approval; /* that it waits for */
    struct consent consent;    /* to this ask alone */
    struct use *use;           /* written, but not yet durable */
    bool unrecorded;           /* a refusal is no event: nothing was asked for */
};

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
