/* Records the settings and who has a role, whenever they differ from what was last recorded. */
#pragma once

#include "broker/keeper/model/keeper.h"

/* At the start, from the VAULT_BROKER rows: keeps `broker.settings` and `broker.roles`, if due. */
void changes_record(const json_t *rows);
/* Keeps `broker.roles` if a user or a group has changed. Call it before a caller is served. */
void changes_check_roles(void);
