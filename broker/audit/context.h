/* What earlier records say about a later one: whether it is of a task's family, and whether it ends
 * a push. Unlike the fold, this works on the records of several brokers at once, and still knows a
 * task after its end, when records about its credentials may come. */
#pragma once

#include "broker/record/record.h"

/* Both are sets, held as the keys of an object. */
struct record_context {
    json_t *family; /* a task and its subtasks, however deep; NULL for all tasks */
    json_t *pushes; /* whose result has not come */
};

/* `task` may be NULL. */
struct record_context record_context_new(const char *task);
void record_context_drop(struct record_context *context);
/* Takes each record in order, and says whether it is of the family. It sets `ends_push` on the
 * result of a push, which in an older log does not show that itself. */
bool record_context_add(struct record_context *context, struct record *record);
