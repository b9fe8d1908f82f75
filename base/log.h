/* The operational log: one JSON line per event on standard error. Not the audit chain. */
#pragma once

#include "base/err.h"

enum log_level { LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR };

/* Takes `fields`, an object or NULL. */
void log_event(enum log_level level, const char *event, json_t *fields);
void log_error(const char *event, const struct err *err);
