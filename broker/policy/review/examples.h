/* Runs the allow and deny examples that a template carries. */
#pragma once

#include "broker/policy/core/template.h"

/* Gives {"count", "failures": [sentences]}. */
MUST_USE bool template_run_examples(const struct template *template, json_t **out, struct err *err);
