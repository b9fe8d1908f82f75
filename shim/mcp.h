/* A Model Context Protocol server with tools for the agent API. It speaks the revisions that begin
 * with `initialize`, and the one in which every request names its version. */
#pragma once

#include "base/buf.h"

/* The answer to one line of JSON-RPC, or NULL if it needs none. */
json_t *mcp_answer(struct reader line);
