/* While `chit run` runs a command, a second process watches the broker. When the broker goes, it
 * starts it again if it may and can, and otherwise tells the user. It is a process of its own so
 * that a slow start never holds up the sandbox's terminal, signals or deadline. */
#pragma once

#include "broker/settings/settings.h"

struct watchdog {
    pid_t pid;
};

/* `task` is the reply that created it. */
MUST_USE bool watchdog_start(const struct settings *settings, const json_t *task,
                             struct watchdog *out, struct err *err);
void watchdog_drop(struct watchdog *watchdog);
