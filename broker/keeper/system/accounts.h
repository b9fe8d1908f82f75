/* The system's users and groups. */
#pragma once

#include "base/json.h"

#include <sys/types.h>

enum { ACCOUNTS_KEPT_MS = 60 * 1000 };

/* Forgets what it was told if that may be out of date. Gives a number that changes when it does. */
unsigned accounts_refresh(void);
/* The id of a user or group, from its name or number in the settings; -1 if nobody has that name.
 */
int64_t account_id(const json_t *member, bool group);
/* From malloc; the number, for a user without a name. */
char *user_name(uid_t uid);
