/* libcurl's transfers on the gateway's loop. Connections and handles are kept for the next request,
 * whichever client sends it. */
#pragma once

#include "broker/upstream/upstream.h"

struct pool_job {
    CURL *easy;
    int socket; /* the last one that libcurl waited on for it */
    /* The handle goes back to the pool when this returns. */
    void (*on_done)(struct pool_job *job, CURLcode code);
};

MUST_USE bool pool_open(const json_t *settings, struct err *err);
void pool_close(void);
const struct upstream *pool_upstream(void);

/* Sets job->easy. The handle may have the options of an earlier job. */
MUST_USE bool pool_take(struct pool_job *job, struct err *err);
MUST_USE bool pool_start(struct pool_job *job, struct err *err);
/* Cancels the transfer if it is under way. Does nothing if the job has no handle. */
void pool_give_back(struct pool_job *job);

/* Runs what is due, and reports the jobs that are done. */
void pool_run(void);
/* The ms until something is due, or `longest`. */
int pool_timeout(int longest);
