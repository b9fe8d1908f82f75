/* A network namespace that belongs to the shim, so that it may bind port 53 and redirect there.
 * The command runs in it with no capability. */
#pragma once

#include "base/err.h"

/* Makes one where the sandbox's own denies port 53, and leaving that loses nothing: the shim is the
 * first to run there, and nothing listens. Under `chit run` that is `known`. Where the kernel
 * refuses, the process stays where it is, and that is no error. */
MUST_USE bool own_network_try(bool known, struct err *err);
/* For a process that has just made its user and network namespaces itself. */
void own_network_adopt(void);
bool own_network_is_in_use(void);
/* Gives up the capabilities that came with the namespace, but for a mask of those to keep. */
void own_network_keep_only(uint32_t capabilities);
