/* A thread that copies between one of this process's standard streams and a pipe of the sandbox's.
 * The streams are shared with other programs and so cannot be made non-blocking; with a thread
 * each, a slow one holds up nothing else. */
#pragma once

#include "base/err.h"

struct stream_pump;

/* Takes over `pipe`. Standard input is copied into it, and the other streams are fed from it.
 * Start it with signals blocked. It writes to the eventfd `wake` when it has finished. */
MUST_USE bool stream_pump_start(int stream, int pipe, int wake, struct stream_pump **out,
                                struct err *err);
/* For when the sandbox has ended: says whether the pump has finished too, and if so, gives the
 * errno of a failed read or write, or 0. */
bool stream_pump_finish(struct stream_pump *pump, int *failure);
/* A pump that still waits for its stream is left to end with the process. */
void stream_pump_drop(struct stream_pump **slot);
