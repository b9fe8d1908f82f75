/* Carries out the `hide` and `own_links` of a template's `replies`. */
#pragma once

#include "broker/gateway/body/body.h"
#include "broker/gateway/http/reply.h"

/* Asks for a reply in which a member can be found: whole, and in a coding that chit can read. */
void reply_edits_prepare(const struct permit *permit, struct client_request *request);
/* After the filter that decodes the body. */
MUST_USE bool reply_edits_apply(const struct permit *permit, const struct client_request *request,
                                struct reply *reply, struct body *body, struct err *err);
