/* Points the usual tools at the proxy, the task's CA and the credential helpers. All of it is done
 * through this process's environment, so the root file system may be read-only. */
#pragma once

#include "shim/tool_setup.h"

MUST_USE bool tools_set_up(const struct tools *tools, struct err *err);
