#include "broker/policy/review/examples.h"

#include "broker/policy/core/decide.h"
#include "broker/policy/rules/request_words.h"

static bool run_list(const struct scope *scope, const json_t *example, size_t index,
                     const char *key, json_t *failures, struct err *err)
{
    const json_t *requests = json_object_get(example, key);

    for (size_t i = 0; i < json_array_size(requests); i++) {
        const char *words = string_at(requests, i);
        AUTO(checked_action) *action = NULL;
        AUTO(buf) line = {0};

        buf_printf(&line, "examples[%zu].%s[%zu]", index, key, i);
        if (!request_parse(words, &scope, 1, &action, err))
            return err_prefix(err, "%s", line.data);
        struct decision verdict = policy_decide(&scope, 1, ANY_SCOPE, action);
        if (verdict.allowed == text_equal(key, "allow"))
            continue;
        if (verdict.allowed)
            buf_printf(&line, ": \"%s\" is allowed by %s", words, verdict.rule);
        else
            buf_printf(&line, ": %s", verdict.refusal.message);
        json_array_append_new(failures, json_text(line.data));
    }
    return true;
}

bool template_run_examples(const struct template *template, json_t **out, struct err *err)
{
    const json_t *examples = json_object_get(template->document, "examples");
    json_auto_t *failures = json_array();
    size_t count = 0;

    JSON_EACH (i, example, examples) {
        AUTO(scope) *scope = NULL;

        if (!scope_bind(template, json_object_get(example, "params"), SAMPLE_TASK, &scope, err))
            return err_prefix(err, "examples[%zu].params", i);
        if (!run_list(scope, example, i, "allow", failures, err) ||
            !run_list(scope, example, i, "deny", failures, err))
            return false;
        count += json_array_size(json_object_get(example, "allow")) +
                 json_array_size(json_object_get(example, "deny"));
    }
    *out = json_pack("{s:I, s:O}", "count", (json_int_t)count, "failures", failures);
    return true;
}
