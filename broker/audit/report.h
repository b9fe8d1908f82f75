/* One self-contained HTML page about a task or a period. */
#pragma once

#include "broker/audit/verify.h"

struct report_request {
    struct source *source;
    const struct audit_query *filter; /* `task` with its subtasks, `since`, `until` and `broker` */
    struct trust *trust;
    bool as_json; /* only the page's data */
    int fd;
};

/* The page shows the very bytes that were verified, since both happen in one reading. A damaged
 * log still gets its page, which says so; the call then fails with ERR_DAMAGED. */
MUST_USE bool report_write(const struct report_request *request, bool *is_partial, struct err *err);
