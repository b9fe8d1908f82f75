/* An export or an archive: one record on each line. */
#pragma once

#include "broker/audit/source.h"

/* Borrows the path. "-" is standard input. */
MUST_USE bool source_open_export(const char *path, struct source **out, struct err *err);
/* Opens one, and visits all of its lines. */
MUST_USE bool export_read_lines(const char *path, record_visit *visit, void *context,
                                struct err *err);
