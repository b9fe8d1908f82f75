/* A connection to PostgreSQL: all that touches libpq. */
#pragma once

#include "base/json.h"

struct fleet;

/* Checks the URL. The connection is made, and made again, whenever a call needs it. */
MUST_USE bool fleet_open(const char *url, struct fleet **out, struct err *err);
void fleet_drop(struct fleet **slot);

/* One row; NULL reads as empty. Set *stop to drop the connection and skip the rest. */
typedef bool fleet_row_fn(void *context, const char *const *cells, bool *stop, struct err *err);

enum { FLEET_CELLS_MAX = 4 };

/* Runs one statement with the NULL-ended `params`, connecting first if need be. Rows are handed to
 * `row` as they arrive, so a result of any size takes constant memory. */
MUST_USE bool fleet_run(struct fleet *fleet, const char *sql, const char *const *params,
                        fleet_row_fn *row, void *context, struct err *err);
