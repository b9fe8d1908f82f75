/* The part of carry_state that moves refs. */
#pragma once

#include "broker/sandbox/git/carrier.h"

/* Branches, tags, notes and remote branches; then HEAD. */
MUST_USE bool carry_refs(struct carrier *carrier, struct err *err);
MUST_USE bool carry_stash(struct carrier *carrier, struct err *err);

/* The branches that are checked out on the host, in worktrees that have no mirror. They must not
 * move, since those worktrees would not follow. Nor do those that the agent made, when
 * `going_back`. */
MUST_USE bool refs_in_other_use(const struct mirrors *mirrors, struct mirror *mirror,
                                bool going_back, struct listing *out, struct err *err);
/* Whether a ref is of a kind that passes between the two sides. */
bool ref_is_carried(const char *name);
/* A ref's name as people know it. */
const char *ref_short_name(const char *name);
/* Adds an order for `git update-ref --stdin -z`. An id that is NULL means no such ref. */
void ref_add_order(struct buf *orders, const char *name, const char *before, const char *after);
