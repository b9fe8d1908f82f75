/* `chit audit ship`. */
#pragma once

#include "broker/cli/cli.h"

bool run_audit_ship(struct args *args, struct err *err);
