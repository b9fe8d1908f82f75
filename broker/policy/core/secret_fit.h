/* Whether a secret can serve a template, and whether anything would enforce all of its scope. */
#pragma once

#include "broker/policy/core/checked_action.h"
#include "broker/policy/core/powers.h"
#include "broker/policy/core/template.h"

/* All that the policy knows of a secret. */
struct secret_facts {
    const char *name, *kind;
    const char *const *origins; /* in normal form */
    size_t origin_count;
    struct powers powers;
};

/* Refuses a template that this secret cannot serve: a rule for an origin that it lacks, a rule or
 * delivery that its kind cannot carry, scope that nothing would enforce. With a NULL secret the
 * error's hint is the exact `chit secret add` command. */
MUST_USE bool template_fits_secret(const struct template *template,
                                   const struct secret_facts *secret, struct err *err);
/* As template_fits_secret, but an origin with a parameter is known and checked too. */
MUST_USE bool scope_fits_secret(const struct scope *scope, const struct secret_facts *secret,
                                struct err *err);
/* Whether the secret may be sent where the action goes. */
bool action_fits_secret(const struct checked_action *action, const struct secret_facts *secret);
/* Refuses unlisted scope that no kind of secret would enforce. */
MUST_USE bool scope_check_enforceable(const struct scope *scope, struct err *err);
