/* Keeps the commands that read a store on the same broker as those that use its socket. */
#pragma once

#include "broker/settings/settings.h"

/* Says on standard error which broker the command uses, at most once. */
void name_broker(const struct settings *settings);
/* Whether `database` is the store of the chosen broker. If not, only its socket may be used. */
bool knows_store(const struct settings *settings);
/* Fails unless knows_store, for a command that cannot do without the file. */
MUST_USE bool check_knows_store(const struct settings *settings, struct err *err);
/* Opens the store of a broker that does not answer, for reading. */
MUST_USE bool open_stopped_store(struct store **out, struct err *err);
