/* The commands of chit-shim, one list for each file that has some. */
#pragma once

#include "base/command/command.h"

extern const struct command lease_commands[], exec_commands[], subtask_commands[],
    credential_commands[], mcp_commands[];
