/* One row for each lease, or for each grant: for whom, what, who approved, and how it ended. */
#pragma once

#include "broker/audit/source.h"

enum history_kind { HISTORY_LEASES, HISTORY_GRANTS };

/* Borrows the row. */
typedef bool history_visit(void *context, json_t *row, struct err *err);

struct history_page {
    size_t limit; /* how many leases or grants to look at; the filter may leave fewer rows */
    int64_t next; /* the `after` of the next page */
    bool more;
};

/* Rows come oldest first, broker by broker. Time terms take what was alive in the period; terms
 * about requests take what has such a record. `page` is NULL to read all. */
MUST_USE bool audit_history(struct source *source, enum history_kind kind,
                            const struct audit_query *filter, struct history_page *page,
                            history_visit *visit, void *context, struct err *err);
