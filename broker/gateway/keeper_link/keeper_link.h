/* The gateway's end of the channel to the keeper. Messages are queued, and go out together. */
#pragma once

#include "broker/wire/channel.h"

/* Asks that the keeper has not answered, those of clients that hung up included. */
enum { OPEN_ASKS_MAX = 1024 };

#define HUNG_UP "the client hung up"

struct ask;

struct answer {
    const json_t *fields; /* NULL if the keeper refused */
    struct err refusal;
    int64_t retry_after; /* seconds, or 0 */
};

typedef void answer_handler(void *arg, const struct answer *answer);
typedef void push_handler(const json_t *message);

/* Waits for the keeper's first message. */
MUST_USE bool link_open(int fd, json_t **hello, struct err *err);
/* From now on the loop reads the channel, and gives messages without an id to `handler`. */
MUST_USE bool link_start(push_handler *handler, struct err *err);
void link_close(void);
/* False once the keeper has gone or the channel cannot be trusted. */
bool link_is_up(void);

/* Takes `message`, which may be NULL. The handler, unless it is NULL, runs once, from the loop. */
MUST_USE bool link_ask(json_t *message, answer_handler *handler, void *arg, struct ask **out,
                       struct err *err);
/* The handler will not run. A use that is allowed all the same gets its result from here. */
void link_cancel(struct ask **slot);

struct result {
    int64_t use; /* the seq of the use record */
    unsigned status;
    int sends; /* how often the request went upstream */
    int64_t bytes_up, bytes_down, duration;
    const char *error; /* NULL if all went well */
    json_t *push;      /* from push_report_finish; it is taken */
};

void link_send_result(const struct result *result);
/* The status and the bytes so far, which the keeper records if it ends this gateway first. */
void link_send_progress(const struct result *so_far);
/* Takes `urls`, from follow_save. */
void link_send_followed(json_t *urls);
void link_flush(void);
/* Waits a moment, if need be, until all has been sent. */
void link_finish(void);
/* As link_flush, but only if a result is queued. Asks alone wait for the end of the turn, and so
 * reach the keeper together and share its sync. */
void link_flush_results(void);
