/* Output for people and for scripts. Much of it is an agent's text, so all of it is escaped. */
#pragma once

#include "base/clock.h"
#include "base/command/command.h"

/* Data goes to standard output, messages to standard error; both are made safe for a terminal. */
MUST_USE bool print_json(const json_t *value, struct err *err);
/* Both end the line. Only the format may break it: a line end in an argument is escaped. */
PRINTF(1, 2) void print_line(const char *fmt, ...);
PRINTF(1, 2) void print_message(const char *fmt, ...);
/* "in 5m" or "2h ago" for an RFC 3339 time; "-" for NULL. */
struct short_text time_from_now(const char *time);
/* Prints the value as JSON with --json, and else with `show`. */
MUST_USE bool print_shown(const struct args *args, const json_t *value,
                          void (*show)(const json_t *value), struct err *err);

/* The first object of an array whose member `key` is this text, or NULL. */
json_t *find_row(const json_t *rows, const char *key, const char *text);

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
