#include "broker/policy/core/template.h"

#include "base/document.h"
#include "broker/policy/core/params.h"
#include "broker/policy/core/secret_fit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TEMPLATE_FORMAT = 1 };

/* The build compiles the built-in templates in, as the text of one JSON array. */
extern const char builtin_templates[];

static const struct binding top = {0};

static bool check_version(const json_t *document, struct err *err)
{
    const json_t *version = json_object_get(document, "version");

    if (!version || json_number_value(version) == TEMPLATE_FORMAT)
        return true;
    if (json_number_value(version) > TEMPLATE_FORMAT)
        return field_fail(&top, "version", err, "upgrade chit, or write format 1",
                          "format %g is newer than this chit reads", json_number_value(version));
    return field_fail(&top, "version", err, "write \"version\": 1, or leave it out",
                      "must be the number 1");
}

static bool check_name(const json_t *document, const char *key, struct err *err)
{
    const char *name = "";

    return field_string(&top, document, key, &name, err) &&
           (text_is_name(name) || field_fail(&top, key, err, NAME_HINT, "is not a valid name"));
}

static bool check_note(const json_t *document, const char *key, struct err *err)
{
    const char *text = "";

    if (json_object_get(document, key) && !field_string(&top, document, key, &text, err))
        return false;
    return strlen(text) <= DESCRIPTION_MAX ||
           field_fail(&top, key, err, "shorten it", "is longer than %d bytes", DESCRIPTION_MAX);
}

static bool check_heading(const json_t *document, struct err *err)
{
    static const char *const keys[] = {
        "version",   "name", "description", "secret",   "origin",   "params",     "allow",
        "deny",      "ttl",  "max_ttl",     "max_uses", "delivery", "unenforced", "follow",
        "plaintext", "mint", "env",         "approval", "examples", "$schema",    NULL,
    };

    /* The version comes first, since a newer format has other keys. */
    return check_version(document, err) && document_check_keys(document, "", keys, err) &&
           check_name(document, "name", err) &&
           (!json_object_get(document, "secret") || check_name(document, "secret", err)) &&
           check_note(document, "description", err) && check_note(document, "$schema", err) &&
           params_check(json_object_get(document, "params"), err);
}

static bool check_requests(const struct binding *binding, const json_t *example, const char *key,
                           struct err *err)
{
    const json_t *requests = json_object_get(example, key);
    bool fits = !requests || (json_is_array(requests) && json_array_size(requests) <= LIST_MAX);

    for (size_t i = 0; fits && i < json_array_size(requests); i++)
        fits = string_at(requests, i) != NULL;
    return fits || field_fail(binding, key, err, "write it like [\"fetch acme/app\"]",
                              "must be a list of at most %d requests", LIST_MAX);
}

/* Only their form; `template check` runs them. */
static bool check_examples(const json_t *examples, struct err *err)
{
    static const char *const keys[] = {"params", "allow", "deny", NULL};

    if (examples && (!json_is_array(examples) || json_array_size(examples) > LIST_MAX))
        return field_fail(&top, "examples", err,
                          "write it like [{\"params\": {}, \"allow\": [], \"deny\": []}]",
                          "must be a list of at most %d objects", LIST_MAX);
    for (size_t i = 0; i < json_array_size(examples); i++) {
        const json_t *example = json_array_get(examples, i);
        const json_t *params = json_object_get(example, "params");
        struct binding binding = {0};

        (void)snprintf(binding.place, sizeof binding.place, "examples[%zu]", i);
        if (!document_check_keys(example, binding.place, keys, err) ||
            !check_requests(&binding, example, "allow", err) ||
            !check_requests(&binding, example, "deny", err))
            return false;
        if (params && !json_is_object(params))
            return field_fail(&binding, "params", err, "write it like {\"repo\": \"acme/app\"}",
                              "must be an object");
    }
    return true;
}

bool template_parse(const json_t *document, struct template **out, struct err *err)
{
    AUTO(template) *template = NEW(template);
    json_auto_t *values = NULL;

    if (!check_heading(document, err) ||
        !check_examples(json_object_get(document, "examples"), err) ||
        !params_resolve(document, NULL, SAMPLE_TASK, true, &values, err) ||
        !scope_build(document, values, SAMPLE_TASK, &template->sample, err) ||
        !scope_check_enforceable(template->sample, err))
        return false;
    template->document = json_incref((json_t *)document);
    *out = MOVE(template);
    return true;
}

void template_drop(struct template **slot)
{
    if (!*slot)
        return;
    json_decref((*slot)->document);
    scope_drop(&(*slot)->sample);
    free(MOVE(*slot));
}

const char *template_name(const struct template *template)
{
    return template->sample->terms.template;
}

const char *template_secret(const struct template *template)
{
    return template->sample->terms.secret;
}

const char *template_digest(const struct template *template)
{
    return template->sample->digest;
}

json_t *template_document(const struct template *template)
{
    return template->document;
}

json_t *template_builtins(void)
{
    json_auto_t *list = allocated(json_loads(builtin_templates, JSON_REJECT_DUPLICATES, NULL));
    json_t *by_name = json_object(), *document;
    size_t i;

    json_array_foreach (list, i, document)
        json_object_set(by_name, json_get_string(document, "name"), document);
    return by_name;
}

bool scope_bind(const struct template *template, const json_t *params, const char *task,
                struct scope **out, struct err *err)
{
    json_auto_t *values = NULL;

    if (!text_is_name(task))
        return err_set(err, ERR_MALFORMED, NAME_HINT, "the task's id is not valid");
    return (params_resolve(template->document, params, task, false, &values, err) &&
            scope_build(template->document, values, task, out, err)) ||
           err_prefix(err, "%s", template_name(template));
}
