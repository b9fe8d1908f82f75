/* The credentials under one secret, task, grant or lease. Work on one of those walks its group, so
 * that ending many of them takes time in proportion to their number. */
#pragma once

#include "base/index.h"
#include "base/list.h"

struct credential;

/* It exists while it has members. */
struct group {
    struct index *index;
    struct list members;
    /* Of a secret: its revocations under way, and the credentials that wait for one of those to
     * finish, oldest first. */
    size_t calls;
    struct list crowded;
    char name[];
};

struct member {
    struct list node;
    struct group *group; /* NULL while it is in none */
    struct credential *credential;
};

MUST_USE bool group_join(struct index *index, const char *name, struct member *member,
                         struct credential *credential, struct err *err);
void group_leave(struct member *member);
/* A list of struct member, which is empty for a name that has no group. */
const struct list *group_members(const struct index *index, const char *name);
