/* After a run: the files of an area that may have changed, found by their inodes and times, or in
 * an overlay by being in the layer. gather.h then compares their contents. */
#pragma once

#include "broker/sandbox/work/work.h"

struct candidate {
    const char *path;
    const char *was; /* its value in the snapshot, or NULL */
    bool exists;
    bool ignored;       /* it is known to be, or was at the start */
    bool in_repository; /* in one that the agent made */
    bool obeyed;
    int git; /* an enum git_file */
};

struct candidates {
    struct listing snapshot;
    ARRAY(struct candidate) list;
    struct texts heads; /* each file named HEAD, which may make a bare repository */
};

void candidates_drop(struct candidates *candidates);
/* Paths are in the work's arena. */
MUST_USE bool candidates_find(struct work *work, int64_t area, struct candidates *out,
                              struct err *err);
