/* The credentials under one secret, task, grant or lease. Work on one of those walks its group, so
 * that ending many of them takes time in proportion to their number. */
#pragma once

#include "base/index.h"
#include "base/list.h"

struct tracked_credential;

/* It exists while it has members. */
struct credential_group {
    struct index *index;
    struct list members;
    /* Of a secret: its revocations under way, and the credentials that wait for one of those to
     * finish, oldest first. */
    size_t calls;
    struct list queued;
    char name[];
};

struct group_member {
    struct list node;
    struct credential_group *group; /* NULL while it is in none */
    struct tracked_credential *tracked;
};

void group_join(struct index *index, const char *name, struct group_member *member,
                struct tracked_credential *tracked);
void group_leave(struct group_member *member);
/* A list of struct group_member, which is empty for a name that has no group. */
const struct list *group_members(const struct index *index, const char *name);
