/* `chit audit log` and `chit audit history`. */
#pragma once

#include "broker/cli/cli.h"

bool run_audit_log(struct args *args, struct err *err);
bool run_audit_history(struct args *args, struct err *err);
