/* Where the log lines of the keeper and its gateways go. Logging never holds either of them up: a
 * line that cannot be written is dropped and counted, and a `log.dropped` line later says so.
 *
 * A file is written at once. A pipe, a socket or a terminal has a reader that may stop reading, so
 * its lines wait in a bounded queue, and a thread writes them. */
#pragma once

#include "base/err.h"

/* Logs to the file at `path`, which it keeps to a bounded size, or for NULL to standard error.
 * It needs the loop, and signals that are already blocked. */
MUST_USE bool logger_open(const char *path, struct err *err);
/* Makes the file standard error too. Until then that is how the starting command hears of a
 * failure. */
void logger_take_stderr(void);
/* The standard error to give a gateway. */
int logger_inlet(void);
int64_t logger_dropped(void);
/* Gives the last lines a moment, and says whether standard error can be written without waiting.
 * `failure`, which may be NULL, is why the keeper exits. */
bool logger_close(const struct err *failure);
