/* The agent API. The gateway only names the call and checks its form; the keeper answers it. */
#pragma once

#include "broker/gateway/http/client_request.h"
#include "broker/gateway/keeper_link/keeper_link.h"

enum { API_BODY_MAX = 64 << 10 };

/* Names the call, whose body is complete. The question borrows from the request. */
MUST_USE bool api_call_read(const struct client_request *request, struct keeper_question *question,
                            struct err *err);
