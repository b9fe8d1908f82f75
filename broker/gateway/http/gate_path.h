/* The gate's check of a path: one that servers read in different ways cannot be judged. */
#pragma once

#include "base/buf.h"

/* Gives the path the one spelling that is both judged and forwarded, or refuses it. */
MUST_USE bool gate_settle_path(struct buf *path, struct err *err);
