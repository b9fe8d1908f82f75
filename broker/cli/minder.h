/* While `chit run` runs a command, a second process minds the broker. When the broker goes, it
 * starts it again if it may and can, and otherwise tells the user. It is a process of its own so
 * that a slow start never holds up the sandbox's terminal, signals or deadline. */
#pragma once

#include "broker/settings/settings.h"

struct minder {
    pid_t pid;
};

/* `task` is the reply that created it. */
MUST_USE bool minder_start(const struct settings *settings, const json_t *task, struct minder *out,
                           struct err *err);
void minder_drop(struct minder *minder);
