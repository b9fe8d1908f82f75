/* Task ids ascend in the order of creation, also when the clock is set back. Lists of tasks, and
 * the search for the newest, rely on that. */
#pragma once

#include "broker/keeper/task.h"

MUST_USE bool task_id_make(const struct keeper *keeper, char id[ID_SIZE], struct err *err);
