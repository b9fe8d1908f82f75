/* What the commands of `chit` share. */
#pragma once

#include "base/api.h"
#include "base/clock.h"
#include "base/command/command.h"
#include "broker/settings/settings.h"

/* One list for each cmd_*.c. */
extern const struct command init_commands[], broker_commands[], doctor_commands[],
    secret_commands[], template_commands[], task_commands[], run_commands[], lease_commands[],
    grant_commands[], approval_commands[], audit_commands[], key_commands[], backup_commands[];
/* Listed beside doctor. */
MUST_USE bool run_salvage(struct args *args, struct err *err);

/* Loaded at the first call, and kept. */
MUST_USE bool cli_settings(const struct settings **out, struct err *err);

/* Longer than a drain, with its last commit. */
enum { STOP_WAIT_MS = 30 * SECOND_MS };

/* Whether a broker listens on the admin socket. It never starts one. */
bool broker_is_running(void);
/* Never starts one either, and gives up within API_QUICK_MS. *outcome is always set. */
MUST_USE bool broker_status(const struct settings *settings, json_t **out,
                            enum api_outcome *outcome, struct err *err);
/* Returns once no broker is stopping: it has gone, or the next one runs. */
MUST_USE bool broker_await_stop(const struct settings *settings, struct err *err);
/* A descriptor that becomes readable when the broker's process has gone, or -1. *pid is 0 if the
 * process cannot be seen from here. */
int broker_process(const struct settings *settings, pid_t *pid);
/* Calls the admin API, starting the broker if none runs and it can be unsealed. */
PRINTF(5, 6)
MUST_USE bool broker_call(const char *method, const json_t *body, json_t **out, struct err *err,
                          const char *target_fmt, ...);
/* The same, for a reply that is not one JSON value. */
MUST_USE bool broker_send(const char *method, const char *target, const json_t *body,
                          struct api_reply *reply, struct err *err);

/* Refuses an operand that cannot be an id or a name, so that it may stand in a target. */
MUST_USE bool check_name(const char *text, const char *what, struct err *err);

/* The flags of `task create`, which `run` takes too, and the request that they make. */
#define TASK_FLAGS                                                                                 \
    {"grant", "GRANT", "allow a template: NAME or NAME:key=value,key=value", true, 'g'},           \
        {"ask", "TEMPLATE", "let the agent request this template, subject to approval", true},     \
        {"ttl", "DURATION", "end the task after this long (default 1h)"},                          \
        {"name", "NAME", "a name for lists and records"},                                          \
        {"uid", "USER", "let this user connect to the task's socket too", true},                   \
    {                                                                                              \
        "rate", "N", "requests a second"                                                           \
    }
MUST_USE bool task_request(const struct args *args, json_t **out, struct err *err);

/* Data goes to standard output, messages to standard error; both are made safe for a terminal. */
MUST_USE bool print_json(const json_t *value, struct err *err);
/* Both end the line. Only the format may break it: a line end in an argument is escaped. */
PRINTF(1, 2) void print_line(const char *fmt, ...);
PRINTF(1, 2) void print_message(const char *fmt, ...);
/* "in 5m" or "2h ago" for an RFC 3339 time; "-" for NULL. */
struct short_text time_from_now(const char *time);

struct column {
    const char *title, *key; /* a NULL title ends a list */
};
/* An array of objects: as JSON with --json, else as a table, or the message `none` if empty.
 * A table shows keys that end in _at or _until as time_from_now does, and joins arrays. */
MUST_USE bool print_rows(const struct args *args, const json_t *rows, const struct column *columns,
                         const char *none, struct err *err);
/* Says which upstream credentials are still usable, and until when: the `usable` of a reply. */
void print_usable(const json_t *usable);
/* For a reply that ended access: its `usable`, and whether the record is still missing. */
void print_aftermath(const json_t *reply);
/* Shows the reply to a change: as JSON with --json, else as the message and any `usable`. */
PRINTF(4, 5)
MUST_USE bool print_outcome(const struct args *args, const json_t *reply, struct err *err,
                            const char *fmt, ...);
