/* What is legal in a template, but broader than it looks or without effect. */
#pragma once

#include "broker/policy/core/template.h"

/* A list of sentences, each of which starts with its place. */
json_t *template_warnings(const struct template *template);
