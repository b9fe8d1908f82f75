/* The gateway's end of the channel to the keeper. Messages are structs on this side of it. They are
 * queued, and go out together. */
#pragma once

#include "base/arena.h"
#include "broker/wire/channel.h"

#include <sys/types.h>

/* Asks that the keeper has not answered, those of clients that hung up included. */
enum { OPEN_ASKS_MAX = 1024 };

#define HUNG_UP "the client hung up"

enum question_type {
    ASK_CONNECT = 1, /* whether a grant names `origin` */
    ASK_USE,         /* whether `action` may go ahead */
    ASK_REFUSE,      /* to record `refusal`, with as much of the request as is known */
    ASK_OTHER_USER,  /* to record that `uid`, who may not, has connected `count` times */
    ASK_API,         /* to answer a `call` of the agent API */
};

/* It borrows all that it points to, until keeper_ask returns. */
struct keeper_question {
    enum question_type type;
    const char *origin;

    json_t *action;
    struct reader token;  /* the chit_ token that the client sent, if any */
    const char *followed; /* the grant under which a reply named this URL, or NULL */
    int64_t continues;    /* the use under which the stream has run so far, or 0 */

    const struct err *refusal;
    const char *method, *path;

    uid_t uid;
    int64_t count;

    const char *call, *argument;
    struct reader body;
    pid_t pid;
};

/* What the keeper gives with an allowed use. */
struct permit {
    int64_t use; /* the seq of its record */
    const char *lease, *grant;
    json_t *credential;        /* NULL for a followed URL, or a grant without a secret */
    const char *const *follow; /* patterns for the origins whose URLs a reply may open */
    size_t follow_count;
    bool may_reach_private; /* false keeps the address guard on */
    int64_t fresh_ms;       /* for so long, parts of the upstream may not know the credential */
    int64_t lease_ms;       /* what is left of the lease; given only for a WebSocket */
    struct arena arena;
};

/* Zeroed, it refuses. */
struct keeper_decision {
    bool allowed;
    struct err refusal;
    int64_t retry_after;  /* seconds, or 0 */
    struct permit permit; /* of ASK_USE. The handler may take it and leave a zeroed one */
    unsigned status;      /* with `body`, the reply to ASK_API */
    struct buf body;
};

struct use_result {
    int64_t use;
    unsigned status; /* of an HTTP reply, or 0 */
    int sends;       /* how often the request went upstream */
    int64_t bytes_up, bytes_down, duration;
    const char *error;    /* NULL if all went well */
    const char *verdicts; /* NULL, or for a push one letter for each ref; see channel.h */
    const struct reader *reasons;
    size_t reason_count;
};

/* The keeper's first message, less what goes straight to the routes, masks and followed URLs. */
struct keeper_hello {
    const uid_t *uids; /* who may connect */
    size_t uid_count;
    const char *ca_cert, *ca_key; /* PEM */
    json_t *upstream;             /* for upstream_open */
};

/* What the keeper may say unasked. */
struct keeper_hooks {
    void (*masks_changed)(void);
    /* One of the two is NULL. */
    void (*revoked)(const char *lease, const char *grant);
    void (*drain)(void);
};

/* Waits for the hello, which stays valid until keeper_link_close. */
MUST_USE bool keeper_link_open(int fd, struct keeper_hello *hello, struct err *err);
/* From now on the loop reads the channel. */
MUST_USE bool keeper_link_start(const struct keeper_hooks *hooks, struct err *err);
/* False once the keeper has gone or the channel cannot be trusted. */
bool keeper_link_is_up(void);
/* From now on nothing is read, though messages are still sent. */
void keeper_link_stop(void);
/* Waits a moment, if need be, until all has been sent. */
void keeper_link_close(void);

struct open_ask;
typedef void decision_fn(void *arg, struct keeper_decision *decision);

/* The handler runs once, from the loop. *slot names the ask until then, and is NULL afterwards.
 * Where the answer does not matter, both are NULL. */
MUST_USE bool keeper_ask(const struct keeper_question *question, decision_fn *handler, void *arg,
                         struct open_ask **slot, struct err *err);
/* The handler will not run. A use that is allowed all the same gets its result from here. */
void keeper_cancel(struct open_ask **slot);
void permit_drop(struct permit *permit);

void keeper_send_result(const struct use_result *result);
/* The status and the bytes so far, which the keeper records if it ends this gateway first. */
void keeper_send_progress(const struct use_result *so_far);
/* The URLs that are open, for the gateway that takes over after a restart of the broker. */
void keeper_send_followed(void);
void keeper_flush(void);
/* Flushes only if a result is queued. Asks alone wait for the end of the turn, and so reach the
 * keeper together and share its sync. */
void keeper_flush_results(void);
