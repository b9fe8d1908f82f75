/* Set-up for git. */
#pragma once

#include "shim/tool_setup.h"

MUST_USE bool git_set_up(const struct tools *tools, struct err *err);
