/* One call of the admin API, as its route sees it, and what its caller may do. */
#pragma once

#include "broker/keeper/admin/roles.h"
#include "broker/keeper/model/task.h"

/* Why the caller may not do what it asked. If the call then fails, that is recorded. */
struct refusal_cause {
    const char *reason; /* static; NULL while there is none */
    char task[ID_SIZE], template[NAME_MAX_LEN + 1];
};

struct call {
    const struct peer *peer;
    const char *arg; /* the path segment that stands for the route's "*" */
    json_t *query;   /* decoded, as an object of strings */
    json_t *body;    /* an object; empty if none was sent */
    struct refusal_cause *refused;
};

struct actor call_actor(const struct call *call);
/* A record in the caller's name. */
struct record_draft call_record(const struct call *call, enum event event);
/* An admin sees every task, and a launcher its own. */
bool call_sees(const struct call *call, const struct task *task);

/* The checks below note the cause of a refusal in the call, for its record. */

MUST_USE bool call_check_role(const struct call *call, unsigned roles, struct err *err);
/* As call_sees, for a task that the call names, or whose grant or lease it names. */
bool call_may_touch(const struct call *call, const char *task, int64_t creator);
/* A template_gate whose context is a call. */
bool call_may_launch(const void *context, const char *template, struct err *err);
