/* Records the settings and who has a role, whenever they differ from what was last recorded. */
#pragma once

#include "broker/keeper/model/keeper.h"

/* At the start: keeps `broker.settings` and `broker.roles`, each if it is due. */
MUST_USE bool changes_record(struct err *err);
/* Keeps `broker.roles` if a user or a group has changed. Call it before a caller is served. */
void changes_check_roles(void);
