/* TRANSITION: an umbrella over core/, and the calls of transition.c, which take JSON. */
#pragma once

#include "broker/policy/core/action_record.h"
#include "broker/policy/core/decide.h"
#include "broker/policy/core/demand.h"
#include "broker/policy/core/direct.h"
#include "broker/policy/core/foreign_check.h"
#include "broker/policy/core/grant_text.h"
#include "broker/policy/core/origin.h"
#include "broker/policy/core/override.h"
#include "broker/policy/core/pattern.h"
#include "broker/policy/core/scope_view.h"
#include "broker/policy/core/secret_fit.h"
#include "broker/policy/core/url_path.h"

/* The `struct action` of these is the first member of a checked one. */
MUST_USE bool action_parse(json_t *value, struct action **out, struct err *err);
MUST_USE bool action_from_record(const json_t *record, struct action **out, struct err *err);
void action_drop(struct action **slot);
const char *action_origin(const struct action *action);
json_t *action_record(const struct action *action);

#define CHECKED(action) ((const struct checked_action *)(action))
#define action_describe(action, out) action_describe(CHECKED(action), out)
#define policy_decide(scopes, n, only, action) policy_decide(scopes, n, only, CHECKED(action))
#define policy_demand(scopes, n, from, action) policy_demand(scopes, n, from, CHECKED(action))
#define policy_decide_followed(scopes, n, from, action)                                            \
    policy_decide_followed(scopes, n, from, CHECKED(action))
#define scope_routes scope_routes_view

MUST_USE bool template_check_secret(const struct template *template, const json_t *secret,
                                    struct err *err);
MUST_USE bool scope_check_secret(const struct scope *scope, const json_t *secret, struct err *err);
MUST_USE bool query_find_override(struct reader query, const char **out, struct err *err);
MUST_USE bool graphql_operations(struct reader body, json_t **out, struct err *err);
