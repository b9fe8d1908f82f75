/* The notify command, which tells people that an approval waits. It cannot answer one. */
#pragma once

#include "broker/keeper/model/task.h"

/* Runs the settings' command, if there is one, with the approval's view on its standard input. */
void notify(struct task *task, const json_t *view);
