#include "tests/unit/policy/support.h"

#include <stdio.h>

json_t *json_of(const char *fmt, ...)
{
    char text[8192];
    json_error_t fault;
    va_list args;

    va_start(args, fmt);
    assert_true((size_t)vsnprintf(text, sizeof text, fmt, args) < sizeof text);
    va_end(args);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *value = json_loads(text, 0, &fault);
    if (!value)
        fail_msg("%s in %s", fault.text, text);
    return value;
}

json_t *document_of(const char *members)
{
    return json_of("{'name':'t','origin':'https://h.test',%s}", members);
}

struct template *template_of(const char *members)
{
    json_auto_t *document = document_of(members);
    struct template *template = NULL;
    struct err err;

    if (!template_parse(document, &template, &err))
        fail_msg("%s: %s", members, err.message);
    return template;
}

struct scope *scope_of(const char *members, const char *params)
{
    AUTO(template) *template = template_of(members);
    AUTO_FREE char *text = text_format("t:%s", params);
    json_auto_t *grant = NULL;
    struct scope *scope = NULL;
    struct err err;

    if (!grant_text_parse(text, &grant, &err) ||
        !scope_bind(template, json_object_get(grant, "params"), TASK, &scope, &err))
        fail_msg("%s: %s", text, err.message);
    return scope;
}

bool action_of(const json_t *value, struct checked_action **out, struct err *err)
{
    return action_read(value, json_get_string(value, "origin"), json_get_string(value, "query"),
                       out, err);
}

struct decision decide(const struct scope *scope, const char *request)
{
    AUTO(checked_action) *action = NULL;
    json_auto_t *value = *request == '{' ? json_of("%s", request) : NULL;
    struct err err;

    if (!(value ? action_of(value, &action, &err)
                : request_parse(request, &scope, 1, &action, &err)))
        fail_msg("%s: %s", request, err.message);
    return policy_decide(&scope, 1, ANY_SCOPE, action);
}

json_t *record_of(const char *event, const struct checked_action *action)
{
    AUTO(buf) text = {0};

    action_put(&text, NULL, action);
    return json_pack("{s:i, s:s, s:s, s:s, s:s, s:s, s:s, s:o}", "seq", 7, "event", event, "task",
                     TASK, "grant", "g", "template", "t", "code", "out_of_scope", "origin",
                     action->stated.origin, "action", json_loads(text.data, 0, NULL));
}

void assert_contains(const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        fail_msg("\"%s\" is not in \"%s\"", part, text ? text : "(nothing)");
}

size_t random_below(size_t bound)
{
    static uint64_t state = 0x9E3779B97F4A7C15;

    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return (size_t)(state >> 16) % bound;
}

int start_base(void **state)
{
    (void)state;
    base_init();
    return 0;
}
