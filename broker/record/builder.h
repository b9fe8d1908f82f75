/* Builds a record directly as the text that the chain stores, with no JSON tree in between:
 *
 *   struct record_draft record = record_draft_new(EVENT_REVOKE, &about);
 *   json_put_text(&record.out, "reason", reason);
 *   journal_keep(&record);
 *
 * The store puts `v`, `seq`, `prev` and `time` in front. */
#pragma once

#include "base/json_put.h"
#include "broker/record/event.h"

/* The members that most records begin with. Those that are NULL or 0 are left out, and `uid` goes
 * with `user`. */
struct about {
    const char *task;
    int64_t uid;
    const char *user, *grant, *template, *secret;
    int64_t lease;
};

struct record_draft {
    struct buf out; /* the members, without the braces around them */
    char *task;     /* this and `lease` are what the store finds a record by */
    int64_t lease;
};

/* `about` may be NULL. */
struct record_draft record_draft_new(enum event event, const struct about *about);
/* For a record that was stored as JSON until it was due. */
struct record_draft record_draft_from_json(const json_t *fields);
void record_draft_drop(struct record_draft *draft);
