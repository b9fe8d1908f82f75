/* The commands that take records elsewhere: `chit audit archive` and `chit audit ship`. */
#pragma once

#include "broker/cli/cli.h"

bool run_audit_archive(struct args *args, struct err *err);
bool run_audit_ship(struct args *args, struct err *err);
