/* A run's work in words: the closing lines of `chit run`, and the parts that other commands repeat.
 */
#pragma once

#include "broker/sandbox/work/work.h"
#include "broker/settings/settings.h"

/* Asks a running broker what the task pushed, and keeps the answer. `task` is as for pushes.h. */
bool summary_learn_pushes(struct work *work, const struct settings *settings, const json_t *task,
                          struct err *err);
/* A few lines on standard error; none for a run that changed nothing. */
void summary_print(const struct work *work);
/* Adds a sentence for each kind of thing that a plain run did and `chit discard` cannot undo. */
void summary_lasting(const struct work *work, struct texts *out);
/* Adds a sentence for each kind of changed file that a tool on the host obeys, and for the
 * ignored files that keeping a layer would overwrite. */
void summary_obeyed(const struct work *work, struct texts *out);
/* Such as "1 file" or "3 commits". */
struct short_text summary_count(int64_t count, const char *one, const char *many);
