/* The narrowest version of a template that allows what was used. Each allow rule is replaced by
 * narrower variants of itself or dropped, and all else stays, so nothing is gained. */
#pragma once

#include "broker/policy/core/template.h"

struct suggestion;

/* It borrows the template. */
MUST_USE bool suggestion_open(const struct template *template, struct suggestion **out,
                              struct err *err);
MUST_USE bool suggestion_add(struct suggestion *suggestion, const json_t *record, struct err *err);
/* {"template": document, "uses": count, "unused": [{"rule", "written", "kept"}], "refusals": R,
 * "outdated": R, "unlisted": count} with R = [{"request", "count", "seq"}]. The outdated uses are
 * those that only an earlier version of the template allowed. */
MUST_USE bool suggestion_result(const struct suggestion *suggestion, json_t **out, struct err *err);
void suggestion_drop(struct suggestion **slot);
