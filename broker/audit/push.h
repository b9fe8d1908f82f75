/* What became of a push. Its `use` says what was asked for, and only its `result` what the server
 * did with each ref. */
#pragma once

#include "broker/record/record.h"

/* Whether a ref of a `use` or a `deny` is to be deleted. Its old id is then only the client's
 * claim, which a server need not check. */
bool ref_is_delete(const json_t *ref);
/* Whether the server declined any ref of this `result`. */
bool push_was_declined(const struct fields *result);

/* Copies of the refs of a request, each with the `verdict` "unknown" if it was `forwarded`, and
 * with `old_claimed` if it is a delete.  */
json_t *push_refs(const json_t *refs, bool forwarded);
/* Gives those copies the verdicts and reasons of `result`.  */
void push_take_verdicts(json_t *refs, const struct fields *result);

/* Call it for each record in order, with one object as `open`. It sets `ends_push` on the result of
 * a push, which in an older log does not show that itself. */
void push_follow(json_t *open, struct record *record);
