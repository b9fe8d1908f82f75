/* The members of a record that several readers need. schemas/record.schema.json describes each. */
#pragma once

#include "base/json.h"

struct field_number {
    bool is_set;
    int64_t value;
};

/* Everything is borrowed from `json`. What is absent, or has another type, is zero. */
struct fields {
    json_t *json; /* for the members that only one event has */
    const char *time, *expires_at;
    const char *task, *parent, *lease, *grant, *template, *secret, *approval, *credential;
    const char *user, *approver;
    const char *origin, *rule, *code, *reason, *error, *delivery;
    struct field_number uid, status;
    int64_t use, count;
    bool is_outsider; /* a `deny` of a user who may not use the task, and so no act of the task's */
    bool has_unrecorded_uses; /* those of a lease may bypass the broker */
    json_t *usable_until;     /* a time, or JSON's null if no end is known */
    json_t *params, *bound, *grants;
    json_t *action;   /* or else the `request` that was refused before it became one */
    json_t *refs;     /* that the action asks to push */
    json_t *verdicts; /* on those refs, in a `result` */
};

struct fields fields_of(json_t *record);
/* One of the `grants` of a `task.create`, as a `grant.add` would give it. */
struct fields fields_of_grant(const struct fields *creation, size_t index);
/* Appends NAME:key=value,... from `template` and `params`. */
void buf_add_scope(struct buf *out, const struct fields *fields);
