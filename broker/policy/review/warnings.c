/* What is legal in a template, but broader than it looks or without effect. */
#include "broker/policy/core/model.h"

#include "base/clock.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LONG_TTL_MS = HOUR_MS, LONG_MAX_TTL_MS = 4 * HOUR_MS };

struct lint {
    const struct scope *scope;
    json_t *warnings;
    bool failed; /* sticks, like a buffer's */
};

PRINTF(3, 4) static void warn(struct lint *lint, const struct rule *rule, const char *fmt, ...)
{
    char text[512];
    int len =
        rule ? snprintf(text, sizeof text, "%s[%zu]: ", rule_list_name(rule), rule->index) : 0;
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(text + len, sizeof text - (size_t)len, fmt, args);
    va_end(args);
    lint->failed |= json_array_append_new(lint->warnings, json_text(text)) != 0;
}

static bool is_forge(const struct scope *scope, const struct rule *rule)
{
    static const char *const signs[] = {"/repos/", "/api/v3/", "/api/v4/", "/projects/"};

    for (size_t i = 0; i < scope->rule_count; i++)
        if (scope->rules[i].type == &git_rules && text_equal(scope->rules[i].origin, rule->origin))
            return true;
    for (size_t i = 0; i < COUNT(signs); i++)
        if (strstr(rule->subject, signs[i]))
            return true;
    return strstr(rule->origin, "github") || strstr(rule->origin, "gitlab") ||
           strstr(rule->origin, "gitea") || strstr(rule->origin, "bitbucket");
}

static bool writes(const struct rule *rule)
{
    return json_array_size(rule->ops) > (size_t)json_has_string(rule->ops, "GET") +
                                            json_has_string(rule->ops, "HEAD") +
                                            json_has_string(rule->ops, "OPTIONS");
}

/* A star that stands for the number of a pull request or an issue opens no other endpoint. */
static bool opens_endpoints(const char *path)
{
    static const char *const numbered[] = {"pulls", "issues", "comments", "merge_requests",
                                           "notes"};
    struct reader in = reader_of_text(path), segment, previous = reader_of_text("");

    while (reader_field(&in, '/', &segment)) {
        bool number = false;

        for (size_t i = 0; i < COUNT(numbered); i++)
            number |= reader_is(previous, numbered[i]) && reader_is(segment, "*");
        if (!number && memchr(segment.at, '*', segment.left))
            return true;
        previous = segment;
    }
    return false;
}

static void add_instance(const char *pattern, struct buf *out)
{
    for (; *pattern; pattern++) {
        if (*pattern != '*')
            buf_add_char(out, *pattern);
        else
            buf_add_text(out, pattern[1] == '*' ? "unlisted/" : "unlisted");
    }
}

/* Whether the template allows a request, in the words of request_parse, with an unlikely name in
 * the place of each wildcard. */
PRINTF(2, 3) static bool tries(struct lint *lint, const char *fmt, ...)
{
    char pattern[4 * PATTERN_MAX];
    AUTO(action) *action = NULL;
    AUTO(buf) words = {0};
    struct err err;
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(pattern, sizeof pattern, fmt, args);
    va_end(args);
    add_instance(pattern, &words);
    if (!request_parse(buf_text(&words), &lint->scope, 1, &action, &err)) {
        lint->failed |= words.failed || err.code == ERR_INTERNAL;
        return false;
    }
    return policy_decide(&lint->scope, 1, ANY_SCOPE, action).allowed;
}

static bool http_can_match(struct lint *lint, const struct rule *rule)
{
    AUTO(buf) path = {0};

    /* A probe has no query, and a smart git URL would be read as git. */
    if (json_object_get(rule->normal, "query") && !strstr(rule->subject, "/info/refs"))
        return true;
    if (strstr(rule->subject, "/git-upload-pack") || strstr(rule->subject, "/git-receive-pack"))
        return false;
    buf_add_percent(&path, reader_of_text(rule->subject), "/*%@");
    lint->failed |= path.failed;
    for (size_t i = 0; i < json_array_size(rule->ops); i++) {
        const char *method = string_at(rule->ops, i);

        if (tries(lint, "%s %s%s", *method == '*' ? "ANY" : method, rule->origin, buf_text(&path)))
            return true;
    }
    return false;
}

static bool can_match(struct lint *lint, const struct rule *rule)
{
    const json_t *refs = json_object_get(rule->normal, "refs");
    const json_t *fields = json_object_get(rule->normal, "fields");
    const char *op = json_string_value(rule->ops),
               *prefix = json_get_string(rule->normal, "prefix");
    bool found = rule->type == &aws_rules;

    if (rule->type == &http_rules)
        return http_can_match(lint, rule);
    if (rule->type == &git_rules && !refs)
        return tries(lint, "fetch %s/%s", rule->origin, rule->subject);
    for (size_t i = 0; !found && i < json_array_size(refs); i++)
        found = tries(lint, "push %s/%s %s", rule->origin, rule->subject, string_at(refs, i));
    for (size_t i = 0; !found && i < json_array_size(fields); i++)
        found = strchr(string_at(fields, i), '*') || tries(lint, "%s %s", op, string_at(fields, i));
    for (size_t i = 0; !found && prefix && i < json_array_size(rule->ops); i++)
        found = tries(lint, "%s s3://%s/%s*", string_at(rule->ops, i), rule->subject, prefix);
    return found;
}

static void check_git(struct lint *lint, const struct rule *rule)
{
    const json_t *refs = json_object_get(rule->normal, "refs");

    if (lint->scope->terms.secret && text_only(rule->subject, "*/"))
        warn(lint, rule, "covers every repository that the secret can reach");
    for (size_t i = 0; i < json_array_size(refs) && rule->approval == APPROVAL_NONE; i++) {
        const char *ref = string_at(refs, i);

        if (strchr(ref, '*') && pattern_matches(ref, "refs/heads/main") &&
            tries(lint, "push %s/%s main", rule->origin, rule->subject))
            warn(lint, rule, "%s includes main, force pushes too; narrow it, or deny main", ref);
    }
}

static void check_breadth(struct lint *lint, const struct rule *rule)
{
    if (rule->type == &git_rules)
        check_git(lint, rule);
    if (rule->type == &http_rules && writes(rule) && opens_endpoints(rule->subject) &&
        is_forge(lint->scope, rule))
        warn(lint, rule,
             "a wildcard write path on a forge can move refs, merge or create credentials, past "
             "any git rule; list each write endpoint singly");
    if (text_equal(json_string_value(rule->ops), "mutation") && rule->type == &graphql_rules &&
        patterns_match(json_object_get(rule->normal, "fields"), "unlisted", 0))
        warn(lint, rule, "allows every mutation; list the fields");
    for (size_t i = 0; i < json_array_size(json_object_get(rule->normal, "actions")); i++)
        if (text_only(strchr(string_at(json_object_get(rule->normal, "actions"), i), ':'), ":*"))
            warn(lint, rule, "allows every action of a service; list the actions");
    if (lint->scope->terms.secret && strchr(rule->origin, '*'))
        warn(lint, rule, "sends the credential to any host that matches %s", rule->origin);
    if (lint->scope->terms.secret && text_starts(rule->origin, "http://"))
        warn(lint, rule, "sends the credential in clear to %s", rule->origin);
}

static bool is_repeat(struct lint *lint, const json_t *document, const struct rule *rule)
{
    const json_t *written = json_object_get(document, rule_list_name(rule));

    for (size_t i = 0; i < rule->index; i++) {
        if (json_equal(json_array_get(written, i), json_array_get(written, rule->index))) {
            warn(lint, rule, "repeats %s[%zu]", rule_list_name(rule), i);
            return true;
        }
    }
    return false;
}

static void check_allow(struct lint *lint, const struct rule *rule)
{
    if (can_match(lint, rule))
        check_breadth(lint, rule);
    else
        warn(lint, rule,
             "can never match: a deny rule covers it, or only rules of another type open its path");
}

/* Git is judged by git rules alone, so this is a hole that its author believes closed. */
static void check_deny(struct lint *lint, const struct rule *rule)
{
    if (rule->type == &http_rules &&
        (strstr(rule->folded, "/git-receive-pack") || strstr(rule->folded, "/git-upload-pack") ||
         strstr(rule->folded, "/info/refs") || strstr(rule->folded, "/info/lfs")))
        warn(lint, rule, "can never match: only a git rule refuses git and LFS requests");
}

/* Both are real names too: a file that starts with a dot, and the + in Gerrit's paths. */
static void check_doubtful_wildcards(struct lint *lint, const struct rule *rule)
{
    struct reader in = reader_of_text(rule->subject), segment, previous = reader_of_text("");

    for (; reader_field(&in, '/', &segment); previous = segment) {
        if (reader_is(segment, ".*") && !reader_is(previous, "**"))
            warn(lint, rule, ".* matches only names that start with a dot; for any, write * or **");
        if (reader_is(segment, "+") && rule->deny)
            warn(lint, rule, "+ matches only a plus sign; for any name, write *");
    }
}

static void check_params(struct lint *lint, const json_t *document)
{
    AUTO(buf) text = {0};
    const char *name;
    json_t *spec;

    buf_add_json(&text, document);
    lint->failed |= text.failed;
    json_object_foreach (json_object_get(document, "params"), name, spec) {
        char use[64];

        (void)snprintf(use, sizeof use, "${%s}", name);
        if (!strstr(buf_text(&text), use))
            warn(lint, NULL, "params.%s: nothing uses %s, so it narrows nothing", name, use);
    }
}

static void check_lifetimes(struct lint *lint)
{
    const struct scope_terms *terms = &lint->scope->terms;

    if (terms->ttl > LONG_TTL_MS)
        warn(lint, NULL, "ttl: %s is a long lifetime; leases renew by themselves, so minutes do",
             duration_format(terms->ttl).text);
    if (terms->max_ttl > LONG_MAX_TTL_MS)
        warn(lint, NULL, "max_ttl: %s is a long lifetime, and an agent may ask for all of it",
             duration_format(terms->max_ttl).text);
}

bool template_warnings(const struct template *template, json_t **out, struct err *err)
{
    json_auto_t *warnings = json_array();
    struct lint lint = {template->sample, warnings, !warnings};

    for (size_t i = 0; i < lint.scope->rule_count; i++) {
        const struct rule *rule = &lint.scope->rules[i];

        if (!is_repeat(&lint, template->document, rule))
            (rule->deny ? check_deny : check_allow)(&lint, rule);
        check_doubtful_wildcards(&lint, rule);
    }
    check_params(&lint, template->document);
    check_lifetimes(&lint);
    if (lint.failed)
        return err_no_memory(err);
    *out = MOVE(warnings);
    return true;
}
