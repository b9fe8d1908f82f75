/* What a gateway gives up before it reads a byte from its task. It keeps its descriptors, TCP and
 * UDP, and the few files that name look-up and certificate checks need. */
#pragma once

#include "base/err.h"

/* No core dump, no new privileges, Landlock where the kernel has it, and a seccomp filter. Call it
 * while the process has one thread. */
MUST_USE bool confine(struct err *err);
