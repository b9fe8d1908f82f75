/* Runs the allow and deny examples that a template carries. */
#include "broker/policy/core/model.h"

static bool run_request(const struct scope *scope, const char *words, bool expected,
                        struct buf *failure, struct err *err)
{
    AUTO(action) *action = NULL;

    if (!request_parse(words, &scope, 1, &action, err))
        return false;
    struct decision verdict = policy_decide(&scope, 1, ANY_SCOPE, action);
    if (verdict.allowed && !expected)
        buf_printf(failure, "\"%s\" is allowed by %s", words, verdict.rule);
    else if (!verdict.allowed && expected)
        buf_add_text(failure, verdict.refusal.message);
    return buf_check(failure, err);
}

static bool run_list(const struct scope *scope, const json_t *example, size_t index,
                     const char *key, json_t *failures, struct err *err)
{
    const json_t *requests = json_object_get(example, key);

    for (size_t i = 0; i < json_array_size(requests); i++) {
        AUTO(buf) failure = {0};
        AUTO(buf) line = {0};

        if (!run_request(scope, string_at(requests, i), text_equal(key, "allow"), &failure, err))
            return err_prefix(err, "examples[%zu].%s[%zu]", index, key, i);
        if (failure.len == 0)
            continue;
        buf_printf(&line, "examples[%zu].%s[%zu]: %s", index, key, i, failure.data);
        if (!buf_check(&line, err) || !append(failures, json_text(line.data), err))
            return false;
    }
    return true;
}

bool template_run_examples(const struct template *template, json_t **out, struct err *err)
{
    const json_t *examples = json_object_get(template->document, "examples");
    json_auto_t *result = json_object();
    json_auto_t *failures = json_array();
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(examples); i++) {
        const json_t *example = json_array_get(examples, i);
        AUTO(scope) *scope = NULL;

        if (!scope_bind(template, json_object_get(example, "params"), SAMPLE_TASK, &scope, err))
            return err_prefix(err, "examples[%zu].params", i);
        if (!run_list(scope, example, i, "allow", failures, err) ||
            !run_list(scope, example, i, "deny", failures, err))
            return false;
        count += json_array_size(json_object_get(example, "allow")) +
                 json_array_size(json_object_get(example, "deny"));
    }
    if (!put(result, "count", json_integer((json_int_t)count), err) ||
        !put(result, "failures", MOVE(failures), err))
        return false;
    *out = MOVE(result);
    return true;
}
