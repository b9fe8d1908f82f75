/* The sandbox's seccomp filter. */
#pragma once

#include "base/err.h"

/* Gives a descriptor from which bubblewrap can read the program. */
MUST_USE bool filter_build(int *out, struct err *err);
