/* Asks systemd for a part of the cgroup tree. */
#pragma once

#include "base/base.h"

/* Moves this process to a new scope whose group is delegated to its user. systemd removes the
 * scope, and all groups in it, when its last process has gone. */
MUST_USE bool systemd_scope_enter(void);
