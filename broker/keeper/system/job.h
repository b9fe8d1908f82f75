/* Work that may block, each piece on a thread of its own, so that none waits for another. Callers
 * bound how many they start. */
#pragma once

#include "base/list.h"

#include <pthread.h>

struct job;
typedef void job_fn(struct job *job);

struct job {
    job_fn *work, *finish;
    pthread_t thread;
};

MUST_USE bool jobs_open(struct err *err);
/* `work` runs on the new thread; then `finish` runs on the keeper's. */
MUST_USE bool job_start(struct job *job, job_fn *work, job_fn *finish, struct err *err);
size_t jobs_running(void);
