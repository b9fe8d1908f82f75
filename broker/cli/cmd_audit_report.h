/* `chit audit report`. */
#pragma once

#include "broker/cli/cli.h"

bool run_audit_report(struct args *args, struct err *err);
