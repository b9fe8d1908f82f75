/* Narrows one written rule to one part of one request, keeping its parameters. */
#pragma once

#include "broker/policy/core/model.h"

/* A rule that allows the part, and for any values of the parameters nothing that `written` does
 * not. Its list (methods, refs, fields or operations) has just the entry that was used; a push that
 * named no ref gives an empty one. With `keep_subject` the repository, path or prefix stays. */
MUST_USE bool narrow_rule(const struct binding *binding, const json_t *document,
                          const struct rule *rule, const struct action *action,
                          const struct part *part, bool keep_subject, json_t **out,
                          struct err *err);
/* The keys of a rule's subject and of its list; either may be NULL. */
const char *narrow_subject_key(const struct rule *rule);
const char *narrow_list_key(const struct rule *rule);

/* False only if no values of the parameters let two written patterns match the same text. */
bool patterns_may_overlap(const char *a, const char *b, const json_t *specs);
/* A shallow copy; jansson's leaves out a member that it has no memory for. */
json_t *object_copy(const json_t *object);
