/* What a task pushed, which no later command can take back. */
#pragma once

#include "base/buf.h"
#include "broker/settings/settings.h"

/* The updates of refs by a task and its subtasks that the upstream did not refuse, oldest first:
 * an array of {origin, repo, ref, old, new, deleted, confirmed}. One that is not `confirmed` got no
 * verdict, and may have taken effect.
 *
 * `task` is the reply to ending it, or any object with its `id`. If that says that it had no
 * `uses`, the broker is not asked. None is ever started. */
MUST_USE bool pushes_of_task(const struct settings *settings, const json_t *task, json_t **out,
                             struct err *err);

/* Appends one line with the last state of each ref, such as "agent/fix (1a2b3c4) to
 * github.com/acme/api". It holds an agent's text, so print it with print_message. */
void pushes_describe(const json_t *pushes, struct buf *out);
