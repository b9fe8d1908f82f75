/* libcurl's transfers on the gateway's loop. Connections and handles are kept for the next request,
 * whichever client sends it. */
#pragma once

#include "broker/upstream/upstream.h"

#include <sys/queue.h>

struct pool_job {
    CURL *easy;
    int socket; /* the last one that libcurl waited on for it */
    /* On true, the handle goes back to the pool. On false, the job has done that itself. */
    bool (*on_done)(struct pool_job *job, CURLcode code);

    TAILQ_ENTRY(pool_job) entry;
    int64_t due; /* when it starts, or 0 if it is not waiting to */
};

MUST_USE bool pool_open(const json_t *settings, struct err *err);
void pool_close(void);
const struct upstream *pool_upstream(void);

/* Sets job->easy. The handle may have the options of an earlier job. */
MUST_USE bool pool_take(struct pool_job *job, struct err *err);
/* Starts the transfer after `delay` ms. */
void pool_start(struct pool_job *job, int64_t delay);
/* Cancels the transfer if it is under way. Does nothing if the job has no handle. */
void pool_give_back(struct pool_job *job);

/* Runs what is due, and reports the jobs that are done. */
void pool_run(void);
/* The ms until something is due, or `longest`. */
int pool_timeout(int longest);
