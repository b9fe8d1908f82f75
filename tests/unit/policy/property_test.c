/* Seeded properties: no value widens a rule, and a suggestion neither loses a use nor gains one. */
#include "tests/unit/policy/support.h"

#include <stdlib.h>

/* CHIT_TEST_LONG=1 tries many more cases. */
static size_t rounds(size_t usual)
{
    return getenv("CHIT_TEST_LONG") ? 100 * usual : usual;
}

static bool try_decide(const struct scope *scope, const char *words, struct decision *out)
{
    AUTO(checked_action) *action = NULL;
    struct err err;

    *out = (struct decision){0};
    if (request_parse(words, &scope, 1, &action, &err))
        *out = policy_decide(&scope, 1, ANY_SCOPE, action);
    return out->allowed;
}

static void add_hostile(struct buf *out)
{
    static const char *const plain[] = {"a", "b", "A", "/", ".", "-"};
    static const char *const marks[] = {
        "*",    "**", "..", "/../", "%2f", "%2e", "%2A", "%", "?",  "#",    ",",  ";", "\\",
        "${p}", "$",  ":",  "@",    "&",   "=",   "\"",  " ", "\n", ".git", "//", "+", "\xC3\xA9",
    };

    for (size_t n = 1 + random_below(3); n; n--)
        buf_add_text(out, random_below(3) ? PICK(plain) : PICK(marks));
}

/* Whatever the value, the rule allows the request that has that very value in its place, and no
 * request that has another there. */
static void no_value_widens_a_rule(void **state)
{
    static const struct {
        const char *rule, *before, *after;
        const char *keep; /* what a client leaves unencoded there; NULL: everything */
        bool any_case;
    } slots[] = {
        {"'http':'GET','path':'/f/${p}/end'", "GET /f/", "/end", "/"},
        {"'http':'GET','path':'/api/v4/projects/${p}'", "GET /api/v4/projects/", "", ""},
        {"'http':'GET','path':'/q','query':{'k':'${p}'}", "GET /q?k=", "", ""},
        {"'http':'GET','path':'/','origin':'https://x${p}.h.test'", "GET https://x", ".h.test/", "",
         true},
        {"'git':'fetch','repo':'o/${p}/r'", "fetch o/", "/r", NULL, true},
        {"'git':'push','repo':'r','refs':'refs/heads/${p}/x'", "push r refs/heads/", "/x"},
        {"'s3':'read','bucket':'b','prefix':'in/${p}/'", "read s3://b/in/", "/"},
    };
    size_t bound = 0, allowed = 0;

    (void)state;
    for (size_t round = 0; round < rounds(2100); round++) {
        __auto_type slot = &slots[round % COUNT(slots)];
        AUTO_FREE char *members =
            text_format("'params':{'p':{'match':'**'}},'allow':[{%s}]", slot->rule);
        AUTO(template) *template = template_of(members);
        AUTO(scope) *scope = NULL;
        AUTO(buf) value = {0};
        struct err err;

        add_hostile(&value);
        json_auto_t *params = json_pack("{s:s}", "p", value.data);
        if (!scope_bind(template, params, TASK, &scope, &err))
            continue;
        bound++;
        assert_null(strpbrk(buf_text(&value), "*?$,%:;#&\"\\\n"));
        for (int attempt = 0; attempt < 20; attempt++) {
            AUTO(buf) other = {0};
            AUTO(buf) words = {0};
            struct decision verdict;

            if (attempt < 4)
                buf_add_text(&other, value.data);
            if (attempt > 0)
                add_hostile(&other);
            buf_add_text(&words, slot->before);
            if (slot->keep)
                buf_add_percent(&words, reader_of_text(other.data), slot->keep);
            else
                buf_add_text(&words, other.data);
            buf_add_text(&words, slot->after);
            if (!try_decide(scope, words.data, &verdict))
                continue;
            allowed++;
            buf_add_char(&other, '/');
            buf_add_char(&value, '/');
            bool same = (slot->any_case ? strcasecmp : strcmp)(other.data, value.data) == 0;
            if (!same && !(text_starts(slot->rule, "'s3'") && text_starts(other.data, value.data)))
                fail_msg("p=%s lets {%s} allow %s", value.data, slot->rule, words.data);
            buf_truncate(&value, value.len - 1);
        }
    }
    assert_true(bound > 300 && allowed > 300);
}

static const char *const names[] = {"a", "b", "c", "g", TASK, "a.git"};

static void add_names(struct buf *out, size_t most)
{
    for (size_t n = 1 + random_below(most); n; n--)
        buf_printf(out, "%s%s", PICK(names), n > 1 ? "/" : "");
}

static void add_pattern(struct buf *out, bool deny)
{
    static const char *const pieces[] = {"a",    "b",     "*",       "*",   "**",  "**",
                                         "${p}", "${p}*", "${task}", "t-*", "${o}"};

    for (size_t n = 1 + random_below(2); n; n--)
        buf_printf(out, "%s%s", pieces[random_below(COUNT(pieces) - deny)], n > 1 ? "/" : "");
}

static void add_rule(struct buf *out, bool deny)
{
    static const char *const forms[] = {
        "'http':'*','path':'/@'",
        "'http':['GET','POST'],'path':'/@'",
        "'http':'GET','path':'/@','websocket':true",
        "'git':'fetch','repo':'@'",
        "'git':'push','repo':'@','refs':['refs/heads/@','refs/heads/@']",
        "'git':'push','repo':'**','refs':'refs/heads/@','delete':true",
        "'graphql':'query','path':'/g','fields':['a','${p}']",
        "'graphql':'mutation','path':'/g','fields':'*'",
        "'s3':['read','write'],'bucket':'c','prefix':'${p}/'",
        "'s3':['read','list'],'bucket':'c'",
    };

    buf_add_char(out, '{');
    for (const char *at = PICK(forms); *at; at++) {
        if (*at == '@')
            add_pattern(out, deny);
        else
            buf_add_char(out, *at);
    }
    buf_add_text(out, deny || random_below(5) ? "}" : ",'approval':'use'}");
}

static char *random_request(void)
{
    static const char *const starts[] = {
        "GET /",         "POST /",       "PUT /",     "websocket /", "fetch ",
        "push ",         "push a ",      "push a/b ", "push b :",    "read s3://c/",
        "write s3://c/", "list s3://c/", "query ",    "mutation ",
    };
    AUTO(buf) words = {0};
    size_t kind = random_below(COUNT(starts));

    buf_add_text(&words, starts[kind]);
    add_names(&words, kind + 2 < COUNT(starts) ? 3 : 1);
    return buf_take(&words);
}

static struct scope *bind_at_random(const struct template *template, json_t *params,
                                    const char *task)
{
    struct scope *scope = NULL;
    struct err err;

    if (json_object_size(params) == 0) {
        json_object_set_new(params, "p", json_string(names[random_below(3)]));
        if (random_below(2))
            json_object_set_new(params, "o", json_string(names[random_below(3)]));
    }
    if (!scope_bind(template, params, task, &scope, &err))
        fail_msg("%s", err.message);
    return scope;
}

/* Runs a task at random, and appends each use to `uses` as [params, request]. */
static void play_task(const struct template *template, struct suggestion *suggestion, json_t *uses)
{
    json_auto_t *params = json_object();
    AUTO(scope) *owned = bind_at_random(template, params, TASK);
    const struct scope *scope = owned;
    json_auto_t *start =
        json_pack("{s:s, s:s, s:[{s:s, s:s, s:O}]}", "event", "task.create", "task", TASK, "grants",
                  "id", "g", "template", "t", "params", params);
    struct err err;

    assert_true(suggestion_add(suggestion, start, &err));
    for (size_t n = random_below(4) ? 25 : 400; n; n--) {
        AUTO_FREE char *words = random_request();
        AUTO(checked_action) *action = NULL;

        if (!request_parse(words, &scope, 1, &action, &err))
            continue;
        bool allowed = policy_decide(&scope, 1, ANY_SCOPE, action).allowed;
        json_auto_t *record = record_of(allowed ? "use" : "deny", action);
        assert_true(suggestion_add(suggestion, record, &err));
        if (allowed)
            json_array_append_new(uses, json_pack("[O, s]", params, words));
    }
}

static void fail_with(const char *what, const char *words, const struct template *original,
                      const struct template *narrow)
{
    fail_msg("%s %s\n%s\n%s", what, words, json_dumps(template_document(original), 0),
             json_dumps(template_document(narrow), 0));
}

static void check_uses(const struct template *original, const struct template *narrow,
                       const json_t *uses)
{
    for (size_t i = 0; i < json_array_size(uses); i++) {
        const char *words = json_string_value(json_array_get(json_array_get(uses, i), 1));
        AUTO(scope) *scope =
            bind_at_random(narrow, json_array_get(json_array_get(uses, i), 0), TASK);
        struct decision verdict;

        if (!try_decide(scope, words, &verdict))
            fail_with("loses", words, original, narrow);
    }
}

/* Returns how many requests only the original allows. */
static size_t check_no_gain(const struct template *original, const struct template *narrow)
{
    const char *task = random_below(2) ? TASK : "b";
    json_auto_t *params = json_object();
    AUTO(scope) *before = bind_at_random(original, params, task);
    AUTO(scope) *after = bind_at_random(narrow, params, task);
    size_t lost = 0;

    for (int i = 0; i < 80; i++) {
        AUTO_FREE char *words = random_request();
        struct decision old, new;

        lost += try_decide(before, words, &old) > try_decide(after, words, &new);
        if (new.allowed && (!old.allowed || new.approval < old.approval))
            fail_with("gains", words, original, narrow);
    }
    return lost;
}

static struct template *random_template(void)
{
    AUTO(buf) members = {0};

    buf_add_text(&members,
                 "'params':{'p':{'match':'*'},'o':{'match':'*','optional':true}},'allow':[");
    for (size_t n = 1 + random_below(6); n; n--) {
        add_rule(&members, false);
        buf_add_text(&members, n > 1 ? "," : "],'deny':[");
    }
    if (random_below(3) == 0)
        add_rule(&members, true);
    buf_add_char(&members, ']');
    return template_of(members.data);
}

static void a_suggestion_keeps_every_use_and_gains_nothing(void **state)
{
    size_t used = 0, narrowed = 0;

    (void)state;
    for (size_t round = 0; round < rounds(60); round++) {
        AUTO(template) *original = random_template();
        AUTO(template) *narrow = NULL;
        AUTO(suggestion) *suggestion = NULL;
        json_auto_t *uses = json_array(), *result = NULL;
        struct err err;

        assert_true(suggestion_open(original, &suggestion, &err));
        play_task(original, suggestion, uses);
        play_task(original, suggestion, uses);
        assert_int_equal(suggestion_result(suggestion, &result, &err), json_array_size(uses) > 0);
        if (!result)
            continue;
        if (!template_parse(json_object_get(result, "template"), &narrow, &err))
            fail_msg("%s", err.message);
        check_uses(original, narrow, uses);
        used += json_array_size(uses);
        for (int i = 0; i < 3; i++)
            narrowed += check_no_gain(original, narrow);
    }
    assert_true(used > 300 && narrowed > 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_value_widens_a_rule),
        cmocka_unit_test(a_suggestion_keeps_every_use_and_gains_nothing),
    };

    return cmocka_run_group_tests(tests, start_base, NULL);
}
