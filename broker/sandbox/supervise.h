/* Starts bubblewrap and stays with it: signals, the terminal, the deadline and the shield. */
#pragma once

#include "broker/sandbox/bwrap.h"
#include "broker/sandbox/sandbox.h"
#include "broker/sandbox/shield.h"
#include "broker/sandbox/terminal.h"

struct supervision {
    struct invocation *invocation; /* emptied once it runs */
    struct terminal *terminal;
    struct shield *shield;
    int cgroup;  /* see struct cgroup */
    int control; /* a socket to the shim: it says that it has started, and takes signal numbers */
    int64_t deadline;
};

MUST_USE bool supervise(const struct supervision *job, struct sandbox_outcome *out,
                        struct err *err);
