/* Stops this process as Ctrl-Z would, so that its shell notices. */
#pragma once

#include "base/base.h"

/* Returns on SIGCONT, and by itself at `wake_at`, on clock_boot. With `with_job`, the rest of the
 * process group stops too. Returns false at once if there is no shell to resume it, since the
 * kernel then drops the signal. Call it with SIGTSTP and SIGCONT blocked. */
bool stop_self(bool with_job, int64_t wake_at);
