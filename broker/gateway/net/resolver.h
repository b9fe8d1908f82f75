/* Name look-ups, each in a process of its own.
 *
 * Landlock ties a rule to a file, not to its name. So once a VPN or a network manager has put a new
 * /etc/resolv.conf or /etc/hosts in place, a confined gateway cannot read it. Before it confines
 * itself, the gateway therefore leaves a process behind that does nothing but fork. Each child
 * confines itself as a gateway does, to the files as they are then, and only then reads a question.
 *
 * libcurl has no hook for look-ups. This file defines getaddrinfo and freeaddrinfo for the whole
 * program, and so libcurl's resolver threads call these in place of the C library's. */
#pragma once

#include "base/err.h"

/* Before the gateway is confined or has a second thread, and before it learns anything of its task:
 * the process that is left behind keeps a copy of its memory. */
MUST_USE bool resolver_open(struct err *err);
void resolver_close(void);
