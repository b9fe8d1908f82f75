/* Looks after one child: passes signals on, reaps orphans as pid 1 must, and keeps its status. */
#pragma once

#include "base/err.h"

#include <signal.h>

struct command_process {
    pid_t pid;
    int signals;            /* readable when command_process_attend has work */
    sigset_t original_mask; /* which the new process must restore */
    /* With command_process_start_job: a child that only stops when its process group is told to.
     * Its pid names that group, which the command starts in. */
    pid_t witness;
    int terminal; /* open if there is a witness */
    bool stopped; /* the command or the witness has stopped; the caller clears it */
    bool ended;
    int status; /* as a shell gives it: 128 plus the number for a signal */
};

/* Call before the fork, so that no signal is lost. */
MUST_USE bool command_process_prepare(struct command_process *child, struct err *err);
void command_process_drop(struct command_process *child);
/* Prepares, forks and runs the command. One that cannot run ends with 127 or 126, as in a shell. */
MUST_USE bool command_process_start(struct command_process *child, char **command, struct err *err);
/* The same, but if there is a controlling terminal, the command is its foreground job. Only such a
 * job can be stopped by SIGTSTP: the kernel spares the group of the session's leader. */
MUST_USE bool command_process_start_job(struct command_process *child, char **command,
                                        struct err *err);
/* Signals the command's process group, as a terminal would. */
void command_process_signal(const struct command_process *child, int number);
/* Handles the signals that have arrived. It does not block. */
void command_process_attend(struct command_process *child);
