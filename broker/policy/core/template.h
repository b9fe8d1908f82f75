/* Templates. One is checked by binding it to stand-in values, so that checking and binding cannot
 * disagree. Like all of the policy, this does no I/O, reads no clock and has no global state. */
#pragma once

#include "broker/policy/core/builtin.h"
#include "broker/policy/core/scope.h"

/* Stands for ${task} where no task exists. */
#define SAMPLE_TASK "t-00000000000000"

struct template
{
    json_t *document;
    struct scope *sample; /* bound to the stand-in values */
};

/* Keeps a reference to the document. Errors name the place by its path in the document. */
MUST_USE bool template_parse(const json_t *document, struct template **out, struct err *err);
void template_drop(struct template **slot);
const char *template_name(const struct template *template);
/* NULL for a template that only opens the network. */
const char *template_secret(const struct template *template);
/* As in scope_terms. */
const char *template_digest(const struct template *template);
/* The document that it was parsed from; do not change it. */
json_t *template_document(const struct template *template);
/* {"credential": "own"} for a document that says so, or else {}; for every view of a template. */
json_t *template_credential_view(const json_t *document);

/* The same inputs always give the same scope, so the keeper stores those. `params` may be NULL. */
MUST_USE bool scope_bind(const struct template *template, const json_t *params, const char *task,
                         struct scope **out, struct err *err);
