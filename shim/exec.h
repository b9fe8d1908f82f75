/* Runs a command with the proxy port open and the tools set up. */
#pragma once

#include "shim/tool_setup.h"

/* It fills in the `proxy` of `tools`, and asks the broker for the `grants` if they are NULL.
 * `control` is -1, or a socket to `chit run`: each byte from it is a signal for the command, and
 * its end is the end of the sandbox. SIGSTOP suspends every process in the sandbox, SIGTSTP does so
 * after telling the command, and SIGCONT resumes them. The byte SIGTSTP is sent back once they are
 * suspended, also unasked after Ctrl-Z. */
MUST_USE bool exec_command(char **command, struct tools tools, int control, int *status,
                           struct err *err);
