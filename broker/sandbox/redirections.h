/* The standard streams that are no terminal. Through /proc/self/fd, a descriptor gives all the
 * access that its user has to the file behind it, whatever it was opened for. So the sandbox gets
 * a stand-in for each:
 *
 *     /dev/null and its like   itself, since the sandbox has these devices anyway
 *     a file as input          the same file on a read-only mount, or else a pipe
 *     a directory              nothing: the run is refused
 *     all else                 a pipe, with one for both outputs if they lead to one place */
#pragma once

#include "broker/sandbox/stream_pump.h"

enum { STANDARD_STREAMS = 3 };

struct redirections {
    struct redirection {
        int inner; /* for the sandbox, or -1 to leave the stream as it is */
        int outer; /* the other end, if that is a pipe, until the pump has it */
        struct stream_pump *pump;
    } streams[STANDARD_STREAMS];
    int input_file; /* shares its offset with the sandbox's input, if that is a file */
    int wake;       /* readable when redirections_finish may have a new answer */
};

/* Call it with signals blocked. */
MUST_USE bool redirections_open(struct redirections **out, struct err *err);
/* A file that was input is left at the offset to which the command has read. */
void redirections_drop(struct redirections **slot);
/* In the new process: puts the stand-ins in place. */
MUST_USE bool redirections_enter(const struct redirections *redirections);
/* In this one, after the fork: starts to copy. */
MUST_USE bool redirections_start(struct redirections *redirections, struct err *err);
/* For when the sandbox has ended: says whether all of its output has been passed on. */
bool redirections_finish(struct redirections *redirections);
/* Fails if a stream could not be read or written, which the command could not see. */
MUST_USE bool redirections_check(const struct redirections *redirections, struct err *err);
