/* `chit audit archive`. */
#pragma once

#include "broker/cli/cli.h"

bool run_audit_archive(struct args *args, struct err *err);
