/* Records the settings and who has a role, whenever they differ from what was last recorded. */
#pragma once

#include "base/loop.h"

struct keeper;

struct changes {
    json_t *holders;         /* of roles, as last recorded; NULL if they never were */
    unsigned accounts_epoch; /* when they were last compared */
    struct timer look_again;
};

/* At the start: keeps `broker.settings` and `broker.roles`, each if it is due. */
MUST_USE bool changes_record(struct keeper *keeper, struct err *err);
/* Keeps `broker.roles` if a user or a group has changed. Call it before a caller is served. */
void changes_check_roles(struct keeper *keeper);
