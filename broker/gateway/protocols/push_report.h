/* What the server says of each ref of a push. A declined push has the status 200 like any other,
 * so only the report in the reply's body tells them apart. No I/O. */
#pragma once

#include "base/json.h"
#include "broker/gateway/body/mask.h"

struct push_report {
    const json_t *commands; /* the action's `refs`; NULL for any other request */
    struct buf packets;     /* of the reply, not yet whole */
    struct buf band;        /* the same, of the report inside side band 1 */
    json_t *answers;        /* by ref, in the order given: null if accepted, or else the reason */
    size_t answer_count, reason_count;
    bool unreadable;
};

void push_report_drop(struct push_report *report);
/* Takes the body as the server sent it. */
void push_report_feed(struct push_report *report, const struct mask *mask, struct reader bytes);
/* The `push` of a result, as channel.h describes it, or NULL if the request is no push. Call it
 * once. */
json_t *push_report_finish(struct push_report *report, unsigned status);
