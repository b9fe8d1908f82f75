#include "shim/commands.h"

int main(int argc, char **argv)
{
    static const struct command *const lists[] = {
        lease_commands, exec_commands, subtask_commands, mcp_commands, credential_commands, NULL};
    static const struct program shim = {
        .name = "chit-shim",
        .summary = "Use a chit task from inside its sandbox",
        .details = "The shim holds no secret and no authority: the broker decides everything. It "
                   "finds the task's socket in CHIT_SOCKET (default /run/chit/broker.sock).",
        .lists = lists,
    };

    base_init();
    return program_main(shim, argc, argv);
}
