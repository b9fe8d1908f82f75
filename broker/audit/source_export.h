/* An export or an archive: one record on each line. */
#pragma once

#include "broker/audit/source.h"

/* "-" is standard input. */
MUST_USE bool source_open_export(const char *path, struct source **out, struct err *err);
