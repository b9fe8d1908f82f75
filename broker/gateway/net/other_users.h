/* Connections from users who may not use the task's socket. After the first few they are only
 * counted, so that they cost the task none of its rate and cannot fill the log. */
#pragma once

#include "base/json.h"

#include <sys/types.h>

/* The ask that has this one recorded, or NULL if it was counted for a later record. */
json_t *strangers_note(uid_t uid);
/* Call it each second. It has the keeper record some that were counted. */
void strangers_sweep(void);
/* The same, for as many as a burst allows. */
void strangers_close(void);
