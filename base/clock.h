/* Clocks, times and durations, all in milliseconds. */
#pragma once

#include "base/text.h"

enum { SECOND_MS = 1000, MINUTE_MS = 60 * 1000, HOUR_MS = 60 * 60 * 1000 };

/* Unix time: for records and people. */
int64_t clock_wall(void);
/* Time since boot, suspend included: for deadlines, since nobody can set it back. */
int64_t clock_boot(void);
void clock_sleep(int64_t ms);

/* 2030-01-01T10:00:00.123Z */
struct short_text time_format(int64_t unix_ms);
/* RFC 3339, with any offset and fraction. */
MUST_USE bool time_parse(const char *text, int64_t *unix_ms, struct err *err);

/* 1h30m, 45s; parts of a second are dropped unless that is all there is. */
struct short_text duration_format(int64_t ms);
/* Amounts with the units d, h, m, s and ms, largest first, also as in "1.5h" or "1 hour 30 min".
 * More than 0, at most 3650d. */
MUST_USE bool duration_parse(const char *text, int64_t *ms, struct err *err);
