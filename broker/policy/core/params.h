/* Parameters: their declarations, their values, and the text of a grant. A value is a literal. */
#pragma once

#include "broker/policy/core/field.h"

/* Splits NAME or NAME:key=value,key=value into {"template": NAME, "params": {...}}. */
MUST_USE bool grant_text_parse(const char *text, json_t **out, struct err *err);

/* Checks a template's `params`. */
MUST_USE bool params_check(const json_t *specs, struct err *err);
/* Each parameter's checked value. With `sample`, a missing one gets a stand-in. */
MUST_USE bool params_resolve(const json_t *document, const json_t *given, const char *task,
                             bool sample, json_t **out, struct err *err);
/* Appends `text` with each ${name} replaced. */
MUST_USE bool params_expand(const struct binding *binding, const char *key, const char *text,
                            enum slot slot, struct buf *out, struct err *err);
