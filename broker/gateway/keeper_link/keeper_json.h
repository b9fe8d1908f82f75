/* The JSON form of the channel's messages, which docs/architecture.md lists. */
#pragma once

#include "broker/gateway/keeper_link/keeper_link.h"

/* Fails for a call of the agent API whose body is not a JSON object. */
MUST_USE bool question_to_json(const struct keeper_question *question, json_t **out,
                               struct err *err);
json_t *result_to_json(const struct use_result *result);
/* The keeper stores this in the task's row, so later builds must be able to read it. */
json_t *followed_to_json(void);

void decision_from_json(const json_t *message, enum question_type asked,
                        struct keeper_decision *out);
/* Also restores the followed URLs. `out` borrows from the message and from the arena. */
void hello_from_json(const json_t *message, struct arena *arena, struct keeper_hello *out);
/* Takes over the routes and the fingerprints, if the message has any. */
MUST_USE bool tables_from_json(const json_t *message, struct err *err);
