/* Looks after one child: passes signals on, reaps orphans as pid 1 must, and keeps its status. */
#pragma once

#include "base/err.h"

#include <signal.h>

struct command_process {
    pid_t pid;
    int signals;            /* readable when command_process_attend has work */
    sigset_t original_mask; /* which the new process must restore */
    bool ended;
    int status; /* as a shell gives it: 128 plus the number for a signal */
};

/* Call before the fork, so that no signal is lost. */
MUST_USE bool command_process_prepare(struct command_process *child, struct err *err);
void command_process_drop(struct command_process *child);
/* Prepares, forks and runs the command. One that cannot run ends with 127 or 126, as in a shell. */
MUST_USE bool command_process_start(struct command_process *child, char **command, struct err *err);
/* Handles the signals that have arrived. It does not block. */
void command_process_attend(struct command_process *child);
