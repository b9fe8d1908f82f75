/* Tasks as the vault holds them, and bringing them back after a restart. */
#pragma once

#include "broker/keeper/model/task.h"

/* A store_change_fn whose context is a task. */
MUST_USE bool task_put(struct store *store, void *context, struct err *err);
/* Keeps the task's row, or its counters' row, for the next commit. */
void task_save(struct task *task);
void task_save_counters(struct task *task);
/* Brings back what the store holds, and ends what did not survive. */
MUST_USE bool tasks_recover(struct err *err);
