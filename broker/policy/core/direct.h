/* Whether a credential that is handed out could get round another grant's rules. The upstream
 * enforces only the grant's own, and chit sees none of its uses. */
#pragma once

#include "broker/policy/core/scope.h"

/* Refuses to hand out a credential of `direct` that would get round a rule of another of the
 * scopes. `approved` has a bit for each scope whose `grant` approval has been given. */
MUST_USE bool policy_check_direct(const struct scope *const *scopes, size_t count,
                                  uint64_t approved, const struct scope *direct, struct err *err);
