/* The agent API, as gateways relay it. */
#pragma once

#include "broker/keeper/channel/ask.h"

ask_fn agent_call_run;
/* Whether it would end a live lease or subtask, which must work even over the rate. */
bool agent_call_ends_access(const struct ask *ask);
