/* Set-up for the AWS tools and kubectl. */
#pragma once

#include "shim/tool_setup.h"

MUST_USE bool aws_set_up(const struct tools *tools, struct err *err);
MUST_USE bool kube_set_up(const struct tools *tools, struct err *err);
