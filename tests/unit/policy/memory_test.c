/* Each allocation fails in turn. The outcome is the right one or an error, and nothing leaks. */
#include "tests/unit/policy/support.h"

#include "base/document.h"
#include "broker/policy/graphql.h"
#include "tests/support/failing_alloc.h"

static const char members[] =
    "'secret':'s','params':{'r':{'match':'a/*'},'b':{'match':'**','default':'x/${task}'}},"
    "'follow':'cdn.test','env':'TOKEN','unenforced':'repo','mint':{'k':['${r}']},'max_uses':9,"
    "'allow':[{'git':'push','repo':'${r}','refs':['refs/heads/${b}/**']},{'http':'GET','path':'/"
    "**'},"
    "{'http':'PUT','path':'/q','query':{'k':'v'},'approval':'use'},{'graphql':'query','path':'/"
    "g','fields':'*'},"
    "{'s3':['read'],'bucket':'data'},{'aws':'sqs','origin':'https://"
    "q.test','actions':'Get*','resources':'*'}],"
    "'deny':[{'http':'*','path':'/no/**'},{'http':'GET','path':'/**','query':{'sudo':'y*'}}],"
    "'examples':[{'params':{'r':'a/b'},'allow':['GET /yes','GET /no'],'deny':['GET /yes']}]";

struct job {
    /* Gives NULL if it failed. */
    json_t *(*work)(const void *input);
    const void *input;
    json_t *expected;
};

static bool attempt_job(void *context)
{
    const struct job *job = context;
    json_auto_t *result = job->work(job->input);

    if (result && !json_equal(result, job->expected))
        fail_msg("a wrong result: %s", json_dumps(result, JSON_ENCODE_ANY));
    return result != NULL;
}

static void check_job(json_t *(*work)(const void *input), const void *input)
{
    json_auto_t *expected = work(input);

    assert_non_null(expected);
    assert_true(fail_each_allocation(attempt_job, &(struct job){work, input, expected}) > 10);
}

static json_t *parse_document(const void *text)
{
    json_t *out = NULL;
    struct err err;

    return document_parse(reader_of_text(text), &out, &err) ? out : NULL;
}

static json_t *parse_graphql(const void *text)
{
    json_t *out = NULL;
    struct err err;

    return graphql_operations(reader_of_text(text), &out, &err) ? out : NULL;
}

static void parsers_never_misread(void **state)
{
    AUTO(buf) text = {0};

    (void)state;
    /* Strings of every length, so that each of their bytes meets a buffer that must grow. */
    for (int len = 1; len < 70; len++) {
        buf_truncate(&text, 0);
        buf_printf(&text, "{\"deny\": [\"%0*d\", true, 1234567890123456.5], \"b\": {}}", len, 0);
        check_job(parse_document, text.data);
    }
    check_job(parse_graphql, "[{\"query\":\"mutation{a ...F} fragment F on M{x:b ...G} fragment G "
                             "on M{mergePullRequest}\"},"
                             "{\"query\":\"{a b c d e f g h i j k}\"}]");
}

static json_t *bind_template(const void *document)
{
    AUTO(template) *template = NULL;
    AUTO(scope) *scope = NULL;
    json_auto_t *grant = NULL, *out = json_array();
    struct err err;

    if (!template_parse(document, &template, &err) || !grant_text_parse("t:r=a/b", &grant, &err) ||
        !scope_bind(template, json_object_get(grant, "params"), TASK, &scope, &err))
        return NULL;
    assert_false(scope_check_secret(scope, NULL, &err));
    const struct scope_terms *terms = scope_terms(scope);
    if (json_array_append(out, terms->bound) ||
        json_array_append_new(out, json_string(terms->digest)) ||
        json_array_append_new(out, json_string(terms->text)) ||
        json_array_append_new(out, scope_routes(scope)) ||
        json_array_append_new(out, scope_describe(scope)))
        return NULL;
    return MOVE(out);
}

static void binding_loses_no_rule(void **state)
{
    json_auto_t *document = document_of(members);

    (void)state;
    check_job(bind_template, document);
}

struct question {
    const struct scope *scope;
    const char *words;
    struct verdict expected;
};

static bool attempt_decision(void *context)
{
    const struct question *q = context;
    AUTO(action) *action = NULL;
    struct err err;

    if (!request_parse(q->words, &q->scope, 1, &action, &err))
        return false;
    struct verdict verdict = policy_decide(&q->scope, 1, ANY_SCOPE, action);
    json_decref(action_record(action));
    if (verdict.allowed && (!q->expected.allowed || verdict.approval < q->expected.approval))
        fail_msg("%s is allowed", q->words);
    return verdict.allowed == q->expected.allowed;
}

static void nothing_is_allowed_by_mistake(void **state)
{
    static const char *const requests[] = {
        "GET /yes?a=b",
        "GET /No/x",
        "GET /a?sudo=yes",
        "GET /a?_method=PUT",
        "GET /a/../b",
        "GET /a/b/HEAD",
        "PUT /q?k=v",
        "PUT /q?k=v&j=1",
        "PUT /q",
        "push a/b main",
        "push a/b x/t-abcdefghijklmn/1 :x",
        "push a/c",
        "mutation merge",
        "write s3://data/k",
        "aws sqs:Purge",
        "GET /ask?k=v",
    };
    AUTO(scope) *scope = scope_of(members, "r=a/b");
    AUTO(scope) *asking = scope_of("'allow':[{'http':'GET','path':'/**'},{'http':'GET','path':'/"
                                   "ask','query':{'k':'v'},'approval':'use'}]",
                                   "");

    (void)state;
    for (size_t i = 0; i < COUNT(requests); i++) {
        struct question q = {i + 1 < COUNT(requests) ? scope : asking, requests[i]};

        q.expected = decide(q.scope, q.words);
        fail_each_allocation(attempt_decision, &q);
    }
}

struct evidence {
    const struct template *template;
    const json_t *records;
};

static json_t *review(const void *input)
{
    const struct evidence *e = input;
    AUTO(suggestion) *suggestion = NULL;
    AUTO(replay) *replay = NULL;
    json_auto_t *suggested = NULL, *replayed = NULL, *warnings = NULL, *difference = NULL,
                *out = json_array();
    struct err err;
    bool ok =
        suggestion_open(e->template, &suggestion, &err) && replay_open(e->template, &replay, &err);

    for (size_t i = 0; ok && i < json_array_size(e->records); i++)
        ok = suggestion_add(suggestion, json_array_get(e->records, i), &err) &&
             replay_add(replay, json_array_get(e->records, i), &err);
    if (!ok || !suggestion_result(suggestion, &suggested, &err) ||
        !replay_result(replay, &replayed, &err) ||
        !template_warnings(e->template, &warnings, &err) ||
        !template_difference(template_document(e->template), json_object_get(suggested, "template"),
                             &difference, &err) ||
        json_array_append(out, suggested) || json_array_append(out, replayed) ||
        json_array_append(out, warnings) || json_array_append(out, difference))
        return NULL;
    return MOVE(out);
}

static void reviews_are_right_or_fail(void **state)
{
    static const char *const requests[][2] = {
        {"use", "GET /yes"},
        {"use", "push a/b x/1"},
        {"use", "GET /no"},
        {"deny", "GET /other"},
    };
    static const char small[] =
        "'params':{'r':{'match':'a/*'}},'deny':[{'http':'GET','path':'/no'}],"
        "'allow':[{'git':'push','repo':'${r}','refs':'refs/heads/**'},{'http':'GET','path':'/"
        "*'},{'git':'fetch','repo':'c'}]";
    AUTO(template) *template = template_of(small);
    AUTO(scope) *owned = scope_of(small, "r=a/b");
    const struct scope *scope = owned;
    json_auto_t *records = json_of("[{'event':'grant.add','task':'" TASK
                                   "','grant':'g','template':'t','params':{'r':'a/b'}}]");
    struct err err;

    (void)state;
    for (size_t i = 0; i < COUNT(requests); i++) {
        AUTO(action) *action = NULL;

        assert_true(request_parse(requests[i][1], &scope, 1, &action, &err));
        json_array_append_new(records, record_of(requests[i][0], action));
    }
    check_job(review, &(struct evidence){template, records});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(binding_loses_no_rule),
        cmocka_unit_test(nothing_is_allowed_by_mistake),
        cmocka_unit_test(reviews_are_right_or_fail),
        cmocka_unit_test(parsers_never_misread),
    };

    return cmocka_run_group_tests(tests, start_base, NULL);
}
