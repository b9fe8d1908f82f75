/* Who started the broker, and so who is to start it again when it has gone.
 *
 * The answer is the target of the symbolic link `started-by` in the runtime directory. A link needs
 * no block of a full disk, and outlives a keeper that is killed. */
#pragma once

#include "broker/settings/settings.h"

/* In the home: where a broker that was started on demand logs. */
#define BROKER_LOG "broker.log"

enum starter {
    STARTER_NOBODY,  /* `chit stop` ended it, or none has run */
    STARTER_COMMAND, /* on demand, with nothing but config.json, so any command can do it again */
    STARTER_SERVE,   /* by a person or a script, perhaps with flags that only they know */
    STARTER_SERVICE, /* by systemd */
};

enum starter starter_get(const struct settings *settings);
/* A failure leaves STARTER_NOBODY, or for another user's broker what was there. */
void starter_set(const struct settings *settings, enum starter starter);
