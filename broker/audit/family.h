/* A task together with its subtasks, however deep. Unlike the fold it keeps those that have ended,
 * since records about their credentials may still come. */
#pragma once

#include "broker/record/record.h"

/* `members` is an object with the family's ids as its keys. Call this for each record in order: it
 * adds a member's new subtask, and says whether the record is a member's. */
bool family_follow(json_t *members, struct record *record);
