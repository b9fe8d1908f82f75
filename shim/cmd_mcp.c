#include "shim/commands.h"
#include "shim/mcp.h"
#include "shim/words.h"

#include <stdio.h>

enum { MESSAGE_MAX = 1 << 20 };

/* False at the end of the input. */
static bool read_line(struct buf *line)
{
    int c;

    buf_truncate(line, 0);
    while (line->len <= MESSAGE_MAX && (c = getchar()) != '\n') {
        if (c == EOF)
            return line->len > 0;
        buf_add_char(line, (char)c);
    }
    return true;
}

static bool run_mcp(UNUSED struct args *args, struct err *err)
{
    AUTO(buf) line = {0};

    while (read_line(&line)) {
        if (line.len > MESSAGE_MAX)
            return err_set(err, ERR_TOO_LARGE, "send one JSON-RPC message on each line",
                           "a message is longer than %d bytes", MESSAGE_MAX);
        json_auto_t *answer = mcp_answer(reader_of(buf_text(&line), line.len));
        if (answer && !print_line_of_json(answer, err))
            return false;
    }
    return true;
}

const struct command mcp_commands[] = {
    {
        .name = "mcp",
        .summary = "Serve the Model Context Protocol on standard input and output",
        .details = "Its tools are list_grants, request_token, return_token and explain_refusal. It "
                   "speaks the revisions from 2024-11-05 to 2026-07-28.",
        .run = run_mcp,
    },
    {0},
};
