/* Runs a command with the proxy port open and the tools set up. */
#pragma once

#include "shim/scratch.h"

struct exec_plan {
    char **command;
    const json_t *grants; /* NULL: ask the broker */
    const struct scratch *scratch;
    bool shared_network;
    /* -1, or a socket to `chit run`. Each byte is a signal for the command; its end is the end of
     * the sandbox. */
    int control;
};

MUST_USE bool exec_command(const struct exec_plan *plan, int *status, struct err *err);
