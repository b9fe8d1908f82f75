/* Parameters: their declarations and their values. A value is a literal. */
#pragma once

#include "broker/policy/core/field.h"

bool is_param_name(const char *name);
/* Checks a template's `params`. */
MUST_USE bool params_check(const json_t *specs, struct err *err);
/* Each parameter's checked value. With `sample`, a missing one gets a stand-in. */
MUST_USE bool params_resolve(const json_t *document, const json_t *given, const char *task,
                             bool sample, json_t **out, struct err *err);
/* Appends `text` with each ${name} replaced. */
MUST_USE bool params_expand(const struct binding *binding, const char *key, const char *text,
                            enum slot slot, struct buf *out, struct err *err);
