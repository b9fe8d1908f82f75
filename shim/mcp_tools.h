/* The tools that the Model Context Protocol server offers. */
#pragma once

#include <jansson.h>

json_t *mcp_list_tools(void);
/* NULL for an unknown tool. A failure that the model should read is a result. */
json_t *mcp_call_tool(const char *name, const json_t *arguments);
