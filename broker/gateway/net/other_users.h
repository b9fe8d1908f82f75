/* Connections from users who may not use the task's socket. After the first few they are only
 * counted, so that they cost the task none of its rate and cannot fill the log. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* True if the caller is to have this one recorded now. Otherwise it counts in a later record. */
bool other_users_note(uid_t uid);
/* Has as many of those recorded as a burst allows. */
void other_users_close(void);
