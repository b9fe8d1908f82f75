/* Whether a secret can serve a template, and whether anything would enforce all of its scope. */
#include "broker/policy/core/model.h"

#include <string.h>

/* What the credential of a kind can do by itself. */
static const struct kind {
    const char *name;
    bool signs_aws;  /* it is for s3 and aws rules, and its policy holds them */
    bool holds_s3;   /* it is narrowed to the buckets and prefixes of s3 rules */
    bool holds_repo; /* it is narrowed to the repositories of the rules */
    bool ends;       /* it can be made to stop working when its lease ends */
} kinds[] = {
    {"aws", .signs_aws = true, .holds_s3 = true, .ends = true},
    {"github-app", .holds_repo = true, .ends = true},
    {"gitlab", .holds_repo = true, .ends = true},
    {"gitea", .ends = true},
    {"kubernetes", .ends = true},
    {"gcp", .holds_s3 = true},
};

/* How the best-known services are added; any other takes a plain token. */
static const struct {
    const char *origin, *before, *after;
    const char *also; /* an origin that the service's other templates need */
} recipes[] = {
    {"https://github.com", "gh auth token | ", "", "https://api.github.com"},
    {"https://api.anthropic.com", "", " --set header=x-api-key < KEY_FILE"},
    {"https://api.openai.com", "", " < KEY_FILE"},
};

/* A kind that is not listed is trusted with nothing. */
static struct kind kind_of(const json_t *secret)
{
    const char *name = json_get_string(secret, "kind");

    for (size_t i = 0; i < COUNT(kinds); i++)
        if (text_equal(kinds[i].name, name))
            return kinds[i];
    return (struct kind){
        .name = name ? name : "static",
        .ends = json_get_string(json_object_get(secret, "settings"), "revoke_url") != NULL,
    };
}

static bool is_aws_rule(const struct rule *rule)
{
    return rule->type == &s3_rules || rule->type == &aws_rules;
}

static void add_origin_flags(const struct scope *scope, struct buf *out)
{
    for (size_t i = 0; i < scope->allow_count; i++) {
        const char *origin = scope->rules[i].origin, *quote = strpbrk(origin, "*[") ? "'" : "";
        size_t first = 0;

        while (!text_equal(scope->rules[first].origin, origin))
            first++;
        if (first == i)
            buf_printf(out, " --origin %s%s%s", quote, origin, quote);
    }
}

static bool fail_missing(const struct scope *scope, struct err *err)
{
    const char *before = "", *after = " < TOKEN_FILE", *also = NULL;
    const char *region = json_get_string(scope->terms.params, "region");
    AUTO(buf) command = {0};
    bool aws = false;

    for (size_t i = 0; i < COUNT(recipes); i++) {
        if (scope_names_origin(scope, recipes[i].origin)) {
            before = recipes[i].before;
            after = recipes[i].after;
            also = recipes[i].also;
        }
    }
    for (size_t i = 0; i < scope->allow_count; i++)
        aws |= is_aws_rule(&scope->rules[i]);
    buf_printf(&command, "%schit secret add %s", before, scope->terms.secret);
    if (aws || scope->terms.direct)
        buf_printf(&command, " --kind %s", aws ? "aws" : "KIND");
    add_origin_flags(scope, &command);
    if (also && !scope_names_origin(scope, also))
        buf_printf(&command, " --origin %s", also);
    if (aws)
        buf_printf(&command, " --set region=%s --set role_arn=ROLE_ARN < CREDENTIALS_FILE",
                   region ? region : "REGION");
    else
        buf_add_text(&command, after);
    return err_set(err, ERR_NOT_FOUND, buf_text(&command),
                   "the template %s needs the secret %s, which has not been added",
                   scope->terms.template, scope->terms.secret);
}

static bool check_origin(const struct scope *scope, const struct rule *rule, const json_t *secret,
                         struct err *err)
{
    const json_t *origins = json_object_get(secret, "origins");

    for (size_t i = 0; i < json_array_size(origins); i++)
        if (string_at(origins, i) && origin_matches(string_at(origins, i), rule->origin))
            return true;
    err_set(err, ERR_MALFORMED, "", "allow[%zu]: the secret %s may not be sent to %s", rule->index,
            scope->terms.secret, rule->origin);
    return err_hint(err,
                    "correct the origin, or remove the secret and add it again with --origin %s",
                    rule->origin);
}

static bool check_carried(const struct rule *rule, const struct kind *kind, struct err *err)
{
    bool carried = rule->type == &s3_rules ? kind->holds_s3 : is_aws_rule(rule) == kind->signs_aws;

    return carried || err_set(err, ERR_MALFORMED,
                              kind->signs_aws ? "use s3 or aws rules, or a secret of another kind"
                                              : "use a secret that was added with --kind aws",
                              "allow[%zu]: a secret of kind %s cannot serve %s rules", rule->index,
                              kind->name, rule->type->name);
}

static bool is_about_a_repository(const struct scope *scope)
{
    for (size_t i = 0; i < scope->allow_count; i++)
        if (scope->rules[i].type == &git_rules)
            return true;
    return json_object_get(scope->terms.params, "repo") != NULL;
}

/* The word for what the upstream does not enforce of an allow rule, or NULL. */
static const char *lost_when_direct(const struct rule *rule)
{
    if (rule->type == &git_rules)
        return json_object_get(rule->normal, "refs") ? "refs" : NULL;
    if (rule->type == &http_rules)
        return "paths";
    return rule->type == &graphql_rules ? "fields" : NULL;
}

struct gaps {
    const json_t *listed;
    struct buf words;
};

static void gaps_drop(struct gaps *gaps)
{
    buf_drop(&gaps->words);
}

static void note_gap(struct gaps *gaps, const char *word)
{
    if (word && !json_has_string(gaps->listed, word) && !strstr(buf_text(&gaps->words), word))
        buf_printf(&gaps->words, "%s\"%s\"", gaps->words.len ? ", " : "", word);
}

static void note_direct_gaps(const struct scope *scope, const struct kind *kind, struct gaps *gaps)
{
    for (size_t i = 0; i < scope->rule_count; i++) {
        const struct rule *rule = &scope->rules[i];

        if (rule->deny) {
            note_gap(gaps, kind->signs_aws && is_aws_rule(rule) ? NULL : "deny");
            continue;
        }
        note_gap(gaps, lost_when_direct(rule));
        if (rule->type == &git_rules && !kind->holds_repo)
            note_gap(gaps, "repo");
        /* Only the template's own `grant` is asked for when the credential is handed out. */
        if (rule->approval == APPROVAL_USE || rule->approval > scope->terms.approval)
            note_gap(gaps, "approval");
    }
    if (!kind->ends)
        note_gap(gaps, "ttl");
    if (scope->terms.max_uses)
        note_gap(gaps, "max_uses");
}

static bool check_enforced(const struct scope *scope, const struct kind *kind, struct err *err)
{
    AUTO(gaps) gaps = {.listed = json_object_get(scope->terms.bound, "unenforced")};

    /* GraphQL names a repository in arguments and opaque ids, which no rule reads. */
    for (size_t i = 0; i < scope->allow_count; i++)
        if (scope->rules[i].type == &graphql_rules && !kind->holds_repo &&
            is_about_a_repository(scope))
            note_gap(&gaps, "repo");
    if (scope->terms.direct)
        note_direct_gaps(scope, kind, &gaps);
    if (gaps.words.len == 0)
        return buf_check(&gaps.words, err);
    err_set(err, ERR_MALFORMED, "", "nothing would enforce %s %s%s%s", gaps.words.data,
            scope->terms.direct ? "under direct delivery" : "in graphql rules",
            kind->name ? " with a secret of kind " : "", kind->name ? kind->name : "");
    return err_hint(err, "use %s, or accept it by listing %s under \"unenforced\"",
                    scope->terms.direct ? "proxy delivery"
                                        : "a secret of kind github-app or gitlab",
                    gaps.words.data);
}

bool scope_check_enforceable(const struct scope *scope, struct err *err)
{
    static const struct kind best = {NULL, true, true, true, true};

    return check_enforced(scope, &best, err) || err_prefix(err, "unenforced");
}

/* In a template, an origin with a parameter is not known yet. */
static bool origin_is_open(const json_t *document, const struct rule *rule)
{
    const json_t *written = json_array_get(json_object_get(document, "allow"), rule->index);
    const char *origin = json_get_string(written, "origin");

    if (!origin)
        origin = json_get_string(document, "origin");
    return origin && strstr(origin, "${");
}

static bool check_fit(const struct scope *scope, const json_t *document, const json_t *secret,
                      struct err *err)
{
    if (!scope->terms.secret)
        return true;
    if (!secret)
        return fail_missing(scope, err);
    const struct kind kind = kind_of(secret);
    bool fits = !scope->terms.direct || !text_equal(kind.name, "static") ||
                err_set(err, ERR_MALFORMED, "use proxy delivery, or a kind of secret that mints",
                        "delivery: direct would hand out the static secret itself");

    for (size_t i = 0; fits && i < scope->allow_count; i++) {
        const struct rule *rule = &scope->rules[i];

        fits = check_carried(rule, &kind, err) &&
               (origin_is_open(document, rule) || check_origin(scope, rule, secret, err));
    }
    return (fits && check_enforced(scope, &kind, err)) ||
           err_prefix(err, "%s", scope->terms.template);
}

bool template_check_secret(const struct template *template, const json_t *secret, struct err *err)
{
    return check_fit(template->sample, template->document, secret, err);
}

bool scope_check_secret(const struct scope *scope, const json_t *secret, struct err *err)
{
    return check_fit(scope, NULL, secret, err);
}
