/* A place for the few files that tools need to be given. It lasts as long as the shim. */
#pragma once

#include "base/err.h"
#include "base/reader.h"

/* Names the directory, so that a subtask can cover its parent's. */
#define SCRATCH_VARIABLE "CHIT_SCRATCH"

struct scratch {
    char *dir; /* NULL where nothing is writable: then files live in memory, named through /proc */
};

/* Makes a private directory in the first temporary directory that is writable, if any is. */
void scratch_open(struct scratch *scratch);
void scratch_drop(struct scratch *scratch);
/* Stores `content`, and gives the path by which other processes can read it, from malloc. */
MUST_USE bool scratch_add(const struct scratch *scratch, const char *name, struct reader content,
                          char **path, struct err *err);
