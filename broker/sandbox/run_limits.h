/* The flags of `chit run` that limit the sandbox as a whole, and what the user is told of them. */
#pragma once

#include "broker/sandbox/cgroup.h"
#include "broker/sandbox/sandbox.h"

/* A decimal number of CPUs, in thousandths; "none" is 0. */
MUST_USE bool cpus_parse(const char *text, int64_t *thousandths, struct err *err);

/* A default that cannot be had is left out in silence. --memory and --cpus get a warning on
 * standard error, and root's --processes is refused. */
MUST_USE bool limits_apply(const struct sandbox_options *options, struct cgroup *out,
                           struct err *err);
/* For an outcome that has `memory_kills`. */
const char *limits_describe_kills(const struct sandbox_outcome *outcome);
