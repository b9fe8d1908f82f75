/* The ids of tasks, grants and approvals. */
#pragma once

#include "broker/keeper/model/keeper.h"

/* The letter, a dash, then `stamp` digits of the time and `random` random ones. */
void id_make(char id[ID_SIZE], char letter, int stamp, int random);
/* Task ids ascend in the order of creation, also when the clock is set back. Lists of tasks, and
 * the search for the newest, rely on that. */
MUST_USE bool task_id_make(char id[ID_SIZE], struct err *err);
