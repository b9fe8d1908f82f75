/* libcurl's transfers on the gateway's loop. Connections and handles are kept for the next request,
 * whichever client sends it. */
#pragma once

#include "base/loop.h"
#include "broker/upstream/upstream.h"

struct pool_job {
    CURL *easy;
    int socket; /* the last one that libcurl waited on for it */
    /* Never called from inside libcurl. It must give the handle back. */
    void (*on_done)(struct pool_job *job, CURLcode code);
    struct timer start;
};

/* `settings` is the JSON for upstream_open. */
MUST_USE bool pool_open(const char *settings, struct err *err);
void pool_close(void);
const struct upstream *pool_upstream(void);
/* The error for a curl_easy_setopt that failed. Returns false. */
bool pool_option_refused(struct err *err);

/* Sets job->easy. The handle may have the options of an earlier job. */
MUST_USE bool pool_take(struct pool_job *job, struct err *err);
/* Starts the transfer after `delay` ms. */
void pool_start(struct pool_job *job, int64_t delay);
/* Cancels the transfer if it is under way, and does nothing if the job has no handle. The handle
 * of one that did not end well is not `reusable`: it may still be paused, with bytes in it. */
void pool_give_back(struct pool_job *job, bool reusable);

/* Due in each turn of the loop. Runs what libcurl has to do, and reports the jobs that are done. */
void pool_run(void);
