/* The operational log: one JSON line per event on standard error. Not the audit chain. */
#pragma once

#include "base/err.h"
#include "base/reader.h"

enum log_level { LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR };

/* Takes `fields`, an object or NULL. */
void log_event(enum log_level level, const char *event, json_t *fields);
void log_error(const char *event, const struct err *err);

/* The line that log_event would write, with its line end, from malloc. */
char *log_format(enum log_level level, const char *event, json_t *fields);
/* Sends all further lines there instead. Call it before any thread that logs starts. */
typedef void log_sink(struct reader line);
void log_redirect(log_sink *to);
