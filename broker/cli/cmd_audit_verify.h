/* `chit audit verify`. */
#pragma once

#include "broker/cli/cli.h"

bool run_audit_verify(struct args *args, struct err *err);
