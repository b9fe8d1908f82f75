/* Puts one side of a changed file into the checkout, without losing what the user has done to the
 * file since. */
#pragma once

#include "broker/sandbox/work/work.h"

enum settled {
    SETTLED,
    SETTLED_BY_MERGE, /* the user's later changes are in it too */
    UNSETTLED_CONFLICT,
    UNSETTLED_NO_COPY, /* there is no copy of that side */
    UNSETTLED_FAILED,  /* see the error */
};

/* `agents` chooses the side. It updates the change's `in_place`. */
enum settled settle_file(const struct work *work, struct file_change *change, bool agents,
                         struct err *err);
/* The directory that has the agent's version. From malloc. */
char *settle_agents_side(const struct work *work, const struct file_change *change);
