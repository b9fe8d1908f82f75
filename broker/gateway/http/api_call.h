/* The agent API. The gateway only names the call and checks its form; the keeper answers it. */
#pragma once

#include "broker/gateway/http/client_request.h"

enum { API_BODY_MAX = 64 << 10 };

/* Names the call, whose body is complete. `out` borrows from the request. */
MUST_USE bool api_call_read(struct client_request *request, struct agent_call_ask *out,
                            struct err *err);
