#include "broker/policy/core/scope.h"

#include "base/clock.h"
#include "broker/policy/core/rule_type.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { DEFAULT_TTL_MS = 5 * MINUTE_MS, DEFAULT_MAX_TTL_MS = HOUR_MS, STATED_USES_MAX = 1000000000 };

const char *const approval_names[] = {"none", "grant", "use", NULL};

struct scope_builder {
    const json_t *document;
    struct binding top;
    struct scope *scope;
    json_t *bound;
};

static bool read_duration(const struct scope_builder *b, const char *key, int64_t *ms,
                          struct err *err)
{
    const json_t *value = json_object_get(b->document, key);

    if (value && !json_is_string(value))
        return field_fail(&b->top, key, err, "write it with a unit, like \"90s\" or \"5m\"",
                          "must be a string");
    return !value || duration_parse(json_string_value(value), ms, err) ||
           field_blame(&b->top, key, err);
}

static bool read_lifetimes(const struct scope_builder *b, struct err *err)
{
    struct scope_terms *terms = &b->scope->terms;

    terms->max_ttl = DEFAULT_MAX_TTL_MS;
    if (!read_duration(b, "max_ttl", &terms->max_ttl, err))
        return false;
    terms->ttl = MIN(DEFAULT_TTL_MS, terms->max_ttl);
    if (!read_duration(b, "ttl", &terms->ttl, err))
        return false;
    if (terms->ttl > terms->max_ttl)
        return field_fail(&b->top, "ttl", err, "shorten it, or raise \"max_ttl\"",
                          "is longer than max_ttl, which is %s",
                          duration_format(terms->max_ttl).text);
    json_object_set_new(b->bound, "ttl", json_string(duration_format(terms->ttl).text));
    json_object_set_new(b->bound, "max_ttl", json_string(duration_format(terms->max_ttl).text));
    return true;
}

static bool read_max_uses(const struct scope_builder *b, struct err *err)
{
    const json_t *value = json_object_get(b->document, "max_uses");
    double uses = json_number_value(value);

    if (!value)
        return true;
    if (uses < 1 || uses > STATED_USES_MAX || uses != (double)(int64_t)uses)
        return field_fail(&b->top, "max_uses", err, "leave it out for no limit",
                          "must be a whole number from 1 to %d, without quotes", STATED_USES_MAX);
    b->scope->terms.max_uses = (int64_t)uses;
    json_object_set_new(b->bound, "max_uses", json_integer((int64_t)uses));
    return true;
}

/* The first choice is the default. */
static bool read_choice(const struct scope_builder *b, const char *key, const char *const *choices,
                        int *out, struct err *err)
{
    const char *word = choices[0];

    if (json_object_get(b->document, key) && !field_string(&b->top, b->document, key, &word, err))
        return false;
    json_object_set_new(b->bound, key, json_string(word));
    *out = text_index(word, choices);
    return field_choice(&b->top, key, word, choices, err);
}

static bool read_modes(const struct scope_builder *b, struct err *err)
{
    static const char *const deliveries[] = {"proxy", "direct", NULL};
    int delivery = 0, approval = 0;
    bool plaintext = false;

    if (!read_choice(b, "delivery", deliveries, &delivery, err) ||
        !read_choice(b, "approval", approval_names, &approval, err) ||
        !field_bool(&b->top, b->document, "plaintext", &plaintext, err))
        return false;
    b->scope->terms.direct = delivery != 0;
    b->scope->terms.approval = (enum approval_level)approval;
    if (delivery != 0 && !json_object_get(b->document, "secret"))
        return field_fail(&b->top, "delivery", err, "name a \"secret\", or remove \"delivery\"",
                          "direct hands out a credential, but the template has no secret");
    json_object_set_new(b->bound, "plaintext", json_boolean(plaintext));
    return true;
}

static bool read_unenforced(const struct binding *binding, const char *key, const char *text,
                            struct buf *out, struct err *err)
{
    static const char *const common[] = {"deny", "ttl", "max_uses", "approval", NULL};
    const char *words[COUNT(common) + (size_t)2 * RULE_TYPES_MAX], **next = words;

    EACH_RULE_TYPE (type) {
        if (!type->for_aws)
            *next++ = type->unenforced ?: type->name;
        if (type->names_repository)
            *next++ = "repo";
    }
    memcpy(next, common, sizeof common);
    buf_add_text(out, text);
    return field_choice(binding, key, text, words, err);
}

static bool read_variable(const struct binding *binding, const char *key, const char *text,
                          struct buf *out, struct err *err)
{
    buf_add_text(out, text);
    return (text_only(text, LOWER UPPER DIGITS "_") && !strchr(DIGITS, *text) &&
            strlen(text) <= PARAM_VALUE_MAX) ||
           field_fail(binding, key, err, "give only its name, like GH_TOKEN; chit sets the value",
                      "is not the name of a variable");
}

/* A host alone means https. */
static bool read_followed(const struct binding *binding, const char *key, const char *text,
                          struct buf *out, struct err *err)
{
    AUTO_FREE char *origin = text_format("%s%s", strstr(text, "://") ? "" : "https://", text);

    return rule_read_origin(binding, key, origin, NULL, out, err);
}

static bool read_list(const struct scope_builder *b, const char *key, entry_reader *read,
                      struct err *err)
{
    json_t *list = NULL;

    if (!field_list(&b->top, json_object_get(b->document, key), key, read, &list, err))
        return false;
    json_object_set_new(b->bound, key, list);
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): MINT_DEPTH_MAX bounds it */
static bool expand_tree(const struct binding *top, json_t *value, unsigned depth, struct err *err)
{
    AUTO(buf) text = {0};
    const char *key;
    json_t *member;
    size_t i;

    if (depth > MINT_DEPTH_MAX)
        return field_fail(top, "mint", err, "flatten it", "is nested more than %d deep",
                          MINT_DEPTH_MAX);
    if (json_is_string(value)) {
        if (!params_expand(top, "mint", json_string_value(value), SLOT_LITERAL, &text, err))
            return false;
        json_string_set(value, buf_text(&text)); /* params_expand lets only UTF-8 pass */
    }
    json_array_foreach (value, i, member)
        if (!expand_tree(top, member, depth + 1, err))
            return false;
    json_object_foreach (value, key, member)
        if (!expand_tree(top, member, depth + 1, err))
            return false;
    return true;
}

/* Its fields belong to the secret's kind, whose provider checks them. */
static bool read_mint(const struct scope_builder *b, struct err *err)
{
    json_t *written = json_object_get(b->document, "mint");

    if (written && !json_is_object(written))
        return field_fail(&b->top, "mint", err, "write it as {\"key\": value, ...}",
                          "must be an object");
    json_object_set_new(b->bound, "mint", written ? json_deep_copy(written) : json_object());
    return expand_tree(&b->top, json_object_get(b->bound, "mint"), 0, err);
}

static bool read_rule_list(const struct scope_builder *b, const char *key, struct err *err)
{
    const json_t *written = json_object_get(b->document, key);
    struct binding binding = b->top;

    binding.deny = text_equal(key, "deny");
    json_object_set_new(b->bound, key, json_array());
    for (size_t i = 0; i < json_array_size(written); i++) {
        struct rule *rule = &b->scope->rules[b->scope->rule_count++];

        rule->index = i;
        (void)snprintf(binding.place, sizeof binding.place, "%s[%zu]", key, i);
        if (!rule_parse(&binding, json_array_get(written, i), b->document, rule, err))
            return false;
        json_array_append(json_object_get(b->bound, key), rule->normal);
    }
    return true;
}

static bool check_rule_list(const struct scope_builder *b, const char *key, struct err *err)
{
    const json_t *written = json_object_get(b->document, key);

    if (written && !json_is_array(written))
        return field_fail(&b->top, key, err, "put the rules between [ and ]", "must be a list");
    return json_array_size(written) <= RULES_MAX ||
           field_fail(&b->top, key, err, "split the template", "has more than %d rules", RULES_MAX);
}

static bool read_rules(const struct scope_builder *b, struct err *err)
{
    size_t allow_count = json_array_size(json_object_get(b->document, "allow"));
    size_t count = allow_count + json_array_size(json_object_get(b->document, "deny"));
    AUTO(buf) origin = {0};
    const char *text = "";

    /* Read here too, so that a fault in it is not blamed on the first rule. */
    if (json_object_get(b->document, "origin") &&
        !(field_string(&b->top, b->document, "origin", &text, err) &&
          rule_read_origin(&b->top, "origin", text, rule_scheme_of(text), &origin, err)))
        return false;
    if (!check_rule_list(b, "allow", err) || !check_rule_list(b, "deny", err))
        return false;
    if (count == 0)
        return field_fail(&b->top, "allow", err,
                          "add a rule, like {\"http\": \"GET\", \"path\": \"/**\"}",
                          "the template has no rule");
    b->scope->rules = xcalloc(count, sizeof *b->scope->rules);
    b->scope->allow_count = allow_count;
    return read_rule_list(b, "allow", err) && read_rule_list(b, "deny", err);
}

static char *grant_text(const struct scope_terms *terms)
{
    AUTO(buf) text = {0};
    char separator = ':';
    const char *name;
    json_t *value;

    buf_add_text(&text, terms->template);
    json_object_foreach (terms->params, name, value) {
        buf_printf(&text, "%c%s=%s", separator, name, json_string_value(value));
        separator = ',';
    }
    return buf_take(&text);
}

static int hash_piece(const char *piece, size_t len, void *state)
{
    return crypto_hash_sha256_update(state, (const uint8_t *)piece, len);
}

static void write_digest(const json_t *document, struct scope *scope)
{
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256_state state;

    crypto_hash_sha256_init(&state);
    (void)json_dump_callback(document, hash_piece, &state, JSON_COMPACT | JSON_SORT_KEYS);
    crypto_hash_sha256_final(&state, hash);
    scope->terms.digest = sodium_bin2hex(scope->digest, sizeof scope->digest, hash, sizeof hash);
}

bool scope_build(const json_t *document, json_t *values, const char *task, struct scope **out,
                 struct err *err)
{
    AUTO(scope) *scope = NEW(scope);
    json_t *bound = json_pack("{s:i, s:s, s:s, s:s*, s:O}", "version", 1, "name",
                              json_get_string(document, "name"), "description",
                              json_get_string(document, "description") ?: "", "secret",
                              json_get_string(document, "secret"), "params", values);

    scope->terms = (struct scope_terms){
        .template = json_get_string(bound, "name"),
        .description = json_get_string(bound, "description"),
        .secret = json_get_string(bound, "secret"),
        .params = values,
        .bound = bound,
    };
    const struct scope_builder b = {
        .document = document,
        .top = {json_object_get(document, "params"), values, task,
                .plaintext = json_get_bool(document, "plaintext")},
        .scope = scope,
        .bound = bound,
    };
    if (!read_modes(&b, err) || !read_rules(&b, err) || !read_lifetimes(&b, err) ||
        !read_max_uses(&b, err) || !read_list(&b, "unenforced", read_unenforced, err) ||
        !read_list(&b, "follow", read_followed, err) || !read_list(&b, "env", read_variable, err) ||
        !read_mint(&b, err))
        return false;
    scope->follow = json_object_get(bound, "follow");
    scope->terms.text = scope->text = grant_text(&scope->terms);
    write_digest(document, scope);
    *out = MOVE(scope);
    return true;
}

void scope_drop(struct scope **slot)
{
    struct scope *scope = MOVE(*slot);

    if (!scope)
        return;
    for (size_t i = 0; i < scope->rule_count; i++)
        rule_drop(&scope->rules[i]);
    free(scope->rules);
    json_decref(scope->terms.bound);
    free(scope->text);
    free(scope);
}

const struct scope_terms *scope_terms(const struct scope *scope)
{
    return &scope->terms;
}

bool scope_waives(const struct scope *scope, const char *word)
{
    return json_has_string(json_object_get(scope->terms.bound, "unenforced"), word);
}
