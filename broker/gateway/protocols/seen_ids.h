/* The opaque ids that GraphQL replies have shown, and what each is of. A rule can then confine a
 * field that takes only an id. They last as long as the gateway: clients look an id up just before
 * they use it. */
#pragma once

#include "base/json.h"
#include "broker/gateway/body/body.h"
#include "broker/wire/message.h"

/* NULL if no reply has shown it. */
const char *seen_id_owner(const char *origin, const char *id);
/* Notes the ids that the reply has at the permit's `ids`. `outline` is from graphql_outline. */
void body_add_id_notes(struct body *body, const char *origin, const struct permit *permit,
                       json_t *outline);
