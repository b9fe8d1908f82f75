/* A template's file, through all that `template check` and a grant do with it. */
#include "base/document.h"
#include "broker/policy/core/foreign_check.h"
#include "broker/policy/core/grant_text.h"
#include "broker/policy/core/scope_view.h"
#include "broker/policy/core/secret_fit.h"
#include "broker/policy/review/examples.h"
#include "broker/policy/review/warnings.h"

#include <stdlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    base_init();
    return 0;
}

/* What the keeper stores of a grant must give the same scope after a restart. */
static void check_binding(const struct template *template)
{
    AUTO(scope) *scope = NULL;
    AUTO(scope) *again = NULL;
    json_auto_t *grant = NULL;
    struct err err;

    if (!scope_bind(template, NULL, SAMPLE_TASK, &scope, &err))
        return;
    json_auto_t *routes = scope_routes_view(scope), *words = scope_describe(scope);
    if (!routes || !words || !grant_text_parse(scope_terms(scope)->text, &grant, &err) ||
        !scope_bind(template, json_object_get(grant, "params"), SAMPLE_TASK, &again, &err) ||
        !json_equal(scope_terms(scope)->bound, scope_terms(again)->bound))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *document = NULL, *examples = NULL;
    AUTO(template) *template = NULL;
    struct err err;

    bool is_json = document_parse(reader_of(data, size), &document, &err);
    json_decref(template_syntax_warning(document));
    if (!is_json || !template_parse(document, &template, &err)) {
        if (err.code == ERR_INTERNAL || !*err.message)
            abort();
        return 0;
    }
    json_decref(template_warnings(template));
    if ((!template_run_examples(template, &examples, &err) && err.code == ERR_INTERNAL) ||
        template_fits_secret(template, NULL, &err) != !template_secret(template))
        abort();
    check_binding(template);
    return 0;
}
