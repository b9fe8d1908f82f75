/* token, revoke, grants and why: the agent API from a shell. */
#include "base/file.h"
#include "base/json.h"
#include "shim/commands.h"
#include "shim/own_task.h"
#include "shim/words.h"

#include <unistd.h>

enum { TOKEN_INPUT_MAX = 64 << 10 };

static bool print_reply(const struct args *args, const json_t *reply, describe_fn *describe,
                        struct err *err)
{
    AUTO(buf) text = {0};

    if (args_has(args, "json"))
        return print_line_of_json(reply, err);
    describe(reply, &text);
    return print_text(&text, err);
}

static void describe_token(const json_t *lease, struct buf *out)
{
    buf_printf(out, "%s\n", json_get_string(lease, "token"));
}

static bool run_token(struct args *args, struct err *err)
{
    json_auto_t *lease = NULL;
    json_auto_t *request = json_pack("{s:o*, s:o*, s:o*}", "grant", json_text(args->operands[0]),
                                     "ttl", json_text(args_value(args, "ttl")), "reason",
                                     json_text(args_value(args, "reason")));

    return lease_await("/v1/leases", request, &lease, err) &&
           print_reply(args, lease, describe_token, err);
}

static bool run_revoke(struct args *args, struct err *err)
{
    struct reader lease = reader_of_text(args->operands[0]);
    json_auto_t *reply = NULL;
    AUTO(buf) piped = {0};

    if (!args->operand_count || reader_is(lease, "-")) {
        if (!isatty(STDIN_FILENO) && !fd_read_all(STDIN_FILENO, TOKEN_INPUT_MAX, &piped, err))
            return false;
        lease = reader_trim(reader_of_text(buf_text(&piped)));
        if (lease.left == 0)
            return err_set(err, ERR_USAGE, "name a lease id or a token, or pipe the token in",
                           "no lease to give back");
    }
    return lease_give_back(lease, &reply, err) && print_reply(args, reply, describe_returned, err);
}

static bool run_grants(struct args *args, struct err *err)
{
    json_auto_t *reply = NULL;

    return task_call("GET", "/v1/grants", NULL, &reply, err) &&
           print_reply(args, reply, describe_grants, err);
}

static bool run_why(struct args *args, struct err *err)
{
    json_auto_t *reply = NULL;

    return task_call("GET", "/v1/why", NULL, &reply, err) &&
           print_reply(args, reply, describe_refusal, err);
}

const struct command lease_commands[] = {
    {
        .name = "grants",
        .summary = "Say what this task may do, and for how long",
        .prints_data = true,
        .run = run_grants,
    },
    {
        .name = "why",
        .summary = "Explain the last refusal",
        .prints_data = true,
        .run = run_why,
    },
    {
        .name = "token",
        .operands = "[GRANT]",
        .summary = "Print a new token",
        .details = "GRANT is a grant's id, a template's name, or NAME:key=value,key=value. It may "
                   "be left out if the task has one grant. If approval is needed, the command "
                   "waits for the answer.",
        .flags =
            (const struct flag[]){
                {"ttl", "DURATION", "how long the token lasts (default: the template's ttl)"},
                {"reason", "TEXT", "why it is needed, for the log and the approver"},
                {0},
            },
        .prints_data = true,
        .run = run_token,
    },
    {
        .name = "revoke",
        .operands = "[LEASE]",
        .summary = "Give a token back",
        .details = "LEASE is a lease's id or its token. Without it, the token is read from "
                   "standard input. The grant stays usable.",
        .prints_data = true,
        .run = run_revoke,
    },
    {0},
};
