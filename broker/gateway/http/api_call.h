/* The agent API. The gateway only names the call and checks its form; the keeper answers it. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

#include <sys/types.h>

enum { API_BODY_MAX = 64 << 10 };

/* The keeper's message for a call whose body is complete. */
MUST_USE bool agent_api_message(const struct client_request *request, pid_t peer, json_t **out,
                                struct err *err);
