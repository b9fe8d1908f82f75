/* The fleet's log: one PostgreSQL table with the records of many brokers, each under the id of the
 * broker that wrote it. ERR_UNAVAILABLE means that the same call may work later. */
#pragma once

#include "store/fleet_link.h"

/* The SQL that creates the table. */
extern const char fleet_schema[];
/* Creates the table if it is missing. Where it exists, this needs no rights. */
MUST_USE bool fleet_ensure_table(struct fleet *fleet, struct err *err);

/* [{"broker", "first", "last"}], by broker. */
MUST_USE bool fleet_heads(struct fleet *fleet, json_t **out, struct err *err);
/* A broker's newest record, or its newest up to `through`. *seq is 0 if there is none. */
MUST_USE bool fleet_newest(struct fleet *fleet, const char *broker, int64_t through, int64_t *seq,
                           struct buf *record, struct err *err);
/* Adds records, one a line, all or none. ERR_CONFLICT if one of them is there already. */
MUST_USE bool fleet_append(struct fleet *fleet, const char *broker, const char *lines,
                           struct err *err);

struct fleet_query {
    const json_t *ranges; /* [{"broker", "after", "through"}] */
    const char *task, *lease, *since, *until;
};

typedef bool fleet_visit(void *context, const char *broker, struct reader record, bool *stop,
                         struct err *err);
/* Each range comes in the order of seq, and several are merged by time. */
MUST_USE bool fleet_read(struct fleet *fleet, const struct fleet_query *query, fleet_visit *visit,
                         void *context, struct err *err);

/* As audit_check_derived, for one broker's rows. */
MUST_USE bool fleet_check_derived(struct fleet *fleet, const char *broker, int64_t *seq,
                                  struct err *err);
