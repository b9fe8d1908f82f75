/* The commands that verify the chain: `chit audit verify` and `chit audit report`. */
#pragma once

#include "broker/cli/cli.h"

bool run_audit_verify(struct args *args, struct err *err);
bool run_audit_report(struct args *args, struct err *err);
