/* Which approvals a request needs. Like a deny rule, a rule's approval holds whichever grant of the
 * task carries the request. */
#pragma once

#include "broker/policy/policy.h"

struct demand {
    enum approval_level level; /* the strictest */
    uint64_t scopes;           /* a bit for each scope that has a matching rule of that level */
};

/* `carrier` is the scope that allows the action. There are at most 64 scopes. */
struct demand policy_demand(const struct scope *const *scopes, size_t count, size_t carrier,
                            const struct action *action);

/* Refuses to hand out a credential of `direct` that would get round a rule of another of the
 * scopes. `approved` has a bit for each whose `grant` approval has been given. */
MUST_USE bool policy_check_direct(const struct scope *const *scopes, size_t count,
                                  uint64_t approved, const struct scope *direct, struct err *err);
