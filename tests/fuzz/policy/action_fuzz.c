/* An action as JSON, or a request in words, under a scope with every type of rule. */
#include "base/json.h"
#include "base/text.h"
#include "broker/policy/core/action_record.h"
#include "broker/policy/core/decide.h"
#include "broker/policy/core/scope_view.h"
#include "broker/policy/core/template.h"
#include "broker/policy/rules/request_words.h"

#include <stdlib.h>
#include <string.h>

static const char document_text[] =
    "{\"name\":\"t\",\"origin\":\"https://h\",\"follow\":\"*.h\",\"allow\":["
    "{\"http\":\"*\",\"path\":\"/**\"},"
    "{\"http\":\"PUT\",\"path\":\"/q\",\"query\":{\"k\":\"v*\"},\"approval\":\"use\"},"
    "{\"git\":\"fetch\",\"repo\":\"a/*\"},"
    "{\"git\":\"push\",\"repo\":\"a/*\",\"refs\":\"refs/heads/**\"},"
    "{\"graphql\":\"query\",\"path\":\"/g\",\"fields\":\"a*\"},"
    "{\"s3\":[\"read\",\"list\"],\"bucket\":\"b\",\"prefix\":\"p/\"},"
    "{\"aws\":\"sqs\",\"origin\":\"https://q\",\"actions\":\"Get*\",\"resources\":\"*\"}],"
    "\"deny\":[{\"http\":\"*\",\"path\":\"/no/**\"},"
    "{\"git\":\"push\",\"repo\":\"**\",\"refs\":\"refs/heads/main\"}]}";

static struct scope *bound;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    AUTO(template) *template = NULL;
    json_auto_t *document = NULL;
    struct err err;

    (void)argc, (void)argv;
    base_init();
    if (!json_parse(reader_of_text(document_text), &document, &err) ||
        !template_parse(document, &template, &err) ||
        !scope_bind(template, NULL, SAMPLE_TASK, &bound, &err))
        abort();
    return 0;
}

/* As the most lenient server would read the path. */
static bool reaches_denied_path(const json_t *record)
{
    AUTO(buf) path = {0};
    struct reader segment;

    if (!text_equal(json_get_string(record, "type"), "http"))
        return false;
    if (!buf_add_unpercent(&path, reader_of_text(json_get_string(record, "path"))))
        return true;
    struct reader in = reader_of_text(path.data);
    for (bool first = true; reader_field(&in, '/', &segment); first &= segment.left == 0)
        if (reader_is(segment, "..") || (first && reader_is_nocase(segment, "no")))
            return true;
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *words = strndup((const char *)data, size);
    const struct scope *scope = bound;
    AUTO(checked_action) *action = NULL;
    json_auto_t *value = NULL;
    AUTO(buf) text = {0};
    struct err err;

    if (!(json_parse(reader_of(data, size), &value, &err)
              ? action_read(value, json_get_string(value, "origin"),
                            json_get_string(value, "query"), &action, &err)
              : request_parse(words, &scope, 1, &action, &err)))
        return 0;
    struct decision verdict = policy_decide(&scope, 1, ANY_SCOPE, action);

    action_put(&text, NULL, action);
    json_auto_t *record = json_loads(text.data, 0, NULL);
    action_describe(action, &text);
    if (!record || json_object_get(record, "query") ||
        (verdict.allowed ? reaches_denied_path(record) : !*verdict.refusal.hint))
        abort();
    if (policy_decide_followed(&scope, 1, 0, action).allowed &&
        !scope_follows(scope, action->stated.origin))
        abort();
    return 0;
}
