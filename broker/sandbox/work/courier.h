/* A process of its own that carries the agent's commits to the host while the sandbox runs, and
 * gathers the work once it has ended. It outlives a `chit run` that is killed. */
#pragma once

#include "broker/sandbox/work/work.h"

struct courier {
    pid_t pid;
    int news; /* for bubblewrap's --info-fd; closing it without a word ends the run too */
};

/* The work must be locked and saved. The courier takes the lock over. */
MUST_USE bool courier_start(struct work *work, struct courier *out, struct err *err);
/* Waits until the work has been gathered. */
void courier_drop(struct courier *courier);

/* Gathers the work of a run whose courier was lost too, as in a power cut. */
void courier_catch_up(struct work *work);
