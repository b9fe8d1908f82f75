/* A task together with its subtasks, however deep. */
#pragma once

#include "broker/audit/source.h"

/* `members` is an object with the family's ids as its keys. Call this for each record in order: it
 * adds a member's new subtask, and sets *inside if the record is a member's. */
MUST_USE bool family_follow(json_t *members, struct record *record, bool *inside, struct err *err);
