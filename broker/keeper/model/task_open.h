/* A task's descriptors: its socket, and the watch on the process that it is attached to.
 *
 * A task that a restart cannot open, for want of descriptors or disk, is parked. It is live
 * in every other way: it is listed, it can be ended, and it ends with its deadline or its process.
 * Its socket refuses connections until a later try opens it. */
#pragma once

#include "broker/keeper/model/task.h"

/* Listens on its socket and watches the process that it is attached to. ERR_CONFLICT if that has
 * gone; any other failure may pass. */
MUST_USE bool task_open(struct task *task, struct err *err);
void task_close(struct task *task);
/* Leaves a live task for tasks_unpark to open. */
void task_park(struct task *task);
/* Opens the parked tasks that it can, and tries the rest again each second. */
void tasks_unpark(void);
/* Fails while any are parked, and says how many and why. */
MUST_USE bool tasks_check_unparked(struct err *err);
