/* Only the top level of each operation and fragment is parsed. Arguments and deeper selections are
 * tokenized and skipped with their brackets checked, so nothing in them can pass for the top. */
#include "broker/policy/rules/graphql_document.h"

#include "broker/policy/core/model.h"
#include "broker/policy/rules/graphql_token.h"

#include <string.h>

enum {
    DEPTH_MAX = 64,        /* brackets within brackets */
    DEFINITIONS_MAX = 256, /* operations and fragments in a document, and requests in a batch */
    FIELD_NAME_MAX = 256,
    /* Fields and spreads at the top level, counted each time that an operation reaches them. */
    SELECTIONS_MAX = PARTS_MAX,
};

#define HINT "send the query as GraphQL text in {\"query\": ...}"

/* A definition is {"op"?, "fields": set, "spreads": set}, where a set is an object's keys. */
struct parser {
    struct reader in;
    size_t len;
    struct token token; /* the next one */
    json_t *operations; /* definitions */
    json_t *fragments;  /* definitions by name */
    size_t *budget;     /* selections that the request may still have */
    struct err *err;
};

static void parser_drop(struct parser *p)
{
    json_decref(p->operations);
    json_decref(p->fragments);
}

static bool fail(const struct parser *p, const char *what)
{
    return err_set(p->err, ERR_MALFORMED, HINT, "bad GraphQL near byte %zu: %s",
                   p->len - p->in.left, what);
}

static bool fail_over(struct err *err, const char *what, int limit)
{
    return err_set(err, ERR_TOO_LARGE, "split it into several requests",
                   "the GraphQL request has more than %d %s", limit, what);
}

static bool spend(const struct parser *p, size_t count)
{
    if (count > *p->budget)
        return fail_over(p->err, "top-level fields and spreads", SELECTIONS_MAX);
    *p->budget -= count;
    return true;
}

static bool advance(struct parser *p)
{
    const char *fault = token_take(&p->in, &p->token);

    return !fault || fail(p, fault);
}

static bool at_word(const struct parser *p, const char *word)
{
    return p->token.kind == TOKEN_NAME && reader_is(p->token.text, word);
}

static bool take_name(struct parser *p, struct reader *out)
{
    if (p->token.kind != TOKEN_NAME)
        return fail(p, "expected a name");
    if (p->token.text.left > FIELD_NAME_MAX)
        return fail_over(p->err, "bytes in a name", FIELD_NAME_MAX);
    *out = p->token.text;
    return advance(p);
}

/* Skips a bracketed group, if one that starts with `opener` is next. */
static bool skip_group(struct parser *p, int opener)
{
    int closers[DEPTH_MAX];
    size_t depth = 0;

    if (p->token.kind != opener)
        return true;
    do {
        int kind = p->token.kind;

        if (kind == '(' || kind == '[' || kind == '{') {
            if (depth == DEPTH_MAX)
                return fail_over(p->err, "levels of brackets", DEPTH_MAX);
            closers[depth++] = kind == '(' ? ')' : kind + 2;
        } else if (kind == ')' || kind == ']' || kind == '}' || kind == TOKEN_END) {
            if (depth == 0 || closers[--depth] != kind)
                return fail(p, "the brackets do not match");
        }
        if (!advance(p))
            return false;
    } while (depth > 0);
    return true;
}

static bool skip_directives(struct parser *p)
{
    struct reader name;

    while (p->token.kind == '@')
        if (!advance(p) || !take_name(p, &name) || !skip_group(p, '('))
            return false;
    return true;
}

static bool add_name(const struct parser *p, json_t *set, struct reader name, json_t *value)
{
    return json_object_setn_new_nocheck(set, (const char *)name.at, name.left, value) == 0 ||
           err_no_memory(p->err);
}

static bool note(const struct parser *p, json_t *definition, const char *set, struct reader name)
{
    if (json_object_size(json_object_get(definition, set)) >= SELECTIONS_MAX)
        return fail_over(p->err, "top-level fields and spreads", SELECTIONS_MAX);
    return add_name(p, json_object_get(definition, set), name, json_true());
}

static bool parse_field(struct parser *p, json_t *definition)
{
    struct reader name = {0};

    if (!take_name(p, &name))
        return false;
    if (p->token.kind == ':' && !(advance(p) && take_name(p, &name))) /* that was an alias */
        return false;
    return note(p, definition, "fields", name) && skip_group(p, '(') && skip_directives(p) &&
           skip_group(p, '{');
}

static bool open_selections(struct parser *p, size_t *depth)
{
    if (!skip_directives(p))
        return false;
    if (p->token.kind != '{')
        return fail(p, "expected '{'");
    return (++*depth <= DEPTH_MAX || fail_over(p->err, "levels of brackets", DEPTH_MAX)) &&
           advance(p);
}

/* After "...": a fragment's name, or an inline fragment, whose fields are top-level ones too. */
static bool parse_spread(struct parser *p, json_t *definition, size_t *depth)
{
    struct reader name = {0};

    if (at_word(p, "on"))
        return advance(p) && take_name(p, &name) && open_selections(p, depth);
    if (p->token.kind != TOKEN_NAME)
        return open_selections(p, depth);
    return take_name(p, &name) && note(p, definition, "spreads", name) && skip_directives(p);
}

static bool parse_selections(struct parser *p, json_t *definition)
{
    size_t depth = 0;
    bool ok = put(definition, "fields", json_object(), p->err) &&
              put(definition, "spreads", json_object(), p->err) && open_selections(p, &depth);

    while (ok && depth > 0) {
        if (p->token.kind == '}') {
            depth--;
            ok = advance(p);
        } else if (p->token.kind == TOKEN_SPREAD) {
            ok = advance(p) && parse_spread(p, definition, &depth);
        } else {
            ok = parse_field(p, definition);
        }
    }
    return ok;
}

static bool parse_fragment(struct parser *p, json_t *definition)
{
    struct reader name = {0}, type;

    if (!advance(p) || !take_name(p, &name))
        return false;
    if (json_object_getn(p->fragments, (const char *)name.at, name.left))
        return fail(p, "two fragments have the same name");
    if (!at_word(p, "on") || reader_is(name, "on"))
        return fail(p, "expected a fragment's name, then 'on'");
    return advance(p) && take_name(p, &type) && parse_selections(p, definition) &&
           add_name(p, p->fragments, name, json_incref(definition));
}

static bool parse_operation(struct parser *p, json_t *definition)
{
    struct reader op = reader_of_text("query"), name;

    if (p->token.kind != '{') {
        if (!at_word(p, "query") && !at_word(p, "mutation") && !at_word(p, "subscription"))
            return fail(p, "expected a query, a mutation or a fragment");
        if (!take_name(p, &op) || (p->token.kind == TOKEN_NAME && !take_name(p, &name)) ||
            !skip_group(p, '('))
            return false;
    }
    return put(definition, "op", json_bytes(op), p->err) && parse_selections(p, definition) &&
           append(p->operations, json_incref(definition), p->err);
}

static bool parse_document(struct parser *p)
{
    if (!advance(p))
        return false;
    for (size_t count = 0; p->token.kind != TOKEN_END; count++) {
        json_auto_t *definition = json_object();

        if (count == DEFINITIONS_MAX)
            return fail_over(p->err, "operations and fragments", DEFINITIONS_MAX);
        if (!(at_word(p, "fragment") ? parse_fragment : parse_operation)(p, definition))
            return false;
    }
    return json_array_size(p->operations) > 0 || fail(p, "it has no operation");
}

static bool absorb(const struct parser *p, json_t *operation, const json_t *fragment,
                   const char *set)
{
    json_t *names = json_object_get(fragment, set);

    return spend(p, json_object_size(names)) &&
           (json_object_update(json_object_get(operation, set), names) == 0 ||
            err_no_memory(p->err));
}

/* The set of spreads is its own work list: jansson iterates in the order of insertion, and a name
 * enters once, so a cycle of fragments ends. */
static bool resolve_spreads(const struct parser *p, json_t *operation)
{
    json_t *spreads = json_object_get(operation, "spreads");

    for (void *at = json_object_iter(spreads); at; at = json_object_iter_next(spreads, at)) {
        const json_t *fragment = json_object_get(p->fragments, json_object_iter_key(at));

        if (!fragment)
            return fail(p, "a spread names no fragment");
        if (!absorb(p, operation, fragment, "fields") || !absorb(p, operation, fragment, "spreads"))
            return false;
    }
    return true;
}

static bool add_operation(const struct parser *p, json_t *definition, json_t *out)
{
    json_t *fields = json_object_get(definition, "fields"), *unused;
    json_auto_t *operation = json_object();
    const char *name;

    if (!spend(p, json_object_size(fields)) || !resolve_spreads(p, definition))
        return false;
    if (json_object_size(fields) == 0)
        return fail(p, "an operation has no field");
    if (!put(operation, "op", json_incref(json_object_get(definition, "op")), p->err) ||
        !put(operation, "fields", json_array(), p->err))
        return false;
    json_object_foreach (fields, name, unused)
        if (!append(json_object_get(operation, "fields"), json_string(name), p->err))
            return false;
    return append(out, MOVE(operation), p->err);
}

static bool add_document(struct reader document, size_t *budget, json_t *out, struct err *err)
{
    AUTO(parser) p = {
        .in = document,
        .len = document.left,
        .operations = json_array(),
        .fragments = json_object(),
        .err = err,
    };

    p.budget = budget;
    if (!parse_document(&p))
        return false;
    for (size_t i = 0; i < json_array_size(p.operations); i++)
        if (!add_operation(&p, json_array_get(p.operations, i), out))
            return false;
    return true;
}

/* Any other member might name a stored document, or be "query" to a server that ignores case. */
static bool add_request(const json_t *request, size_t *budget, json_t *out, struct err *err)
{
    const json_t *query = json_object_get(request, "query");
    size_t known = 1 + !!json_object_get(request, "variables") +
                   !!json_object_get(request, "operationName") +
                   !!json_object_get(request, "extensions");

    if (!json_is_string(query))
        return err_set(err, ERR_MALFORMED, HINT, "the GraphQL request has no \"query\" string");
    if (json_object_size(request) != known)
        return err_set(err, ERR_UNSUPPORTED, "send only query, variables and operationName",
                       "the GraphQL request has an unknown member");
    if (json_object_get(json_object_get(request, "extensions"), "persistedQuery"))
        return err_set(err, ERR_UNSUPPORTED, "switch persisted queries off in the client",
                       "a persisted GraphQL query cannot be judged");
    return add_document(reader_of(json_string_value(query), json_string_length(query)), budget, out,
                        err);
}

bool graphql_operations(struct reader body, json_t **out, struct err *err)
{
    json_auto_t *operations = json_array();
    json_auto_t *value = NULL;
    size_t budget = SELECTIONS_MAX;

    if (body.left > GRAPHQL_BODY_MAX)
        return fail_over(err, "bytes", GRAPHQL_BODY_MAX);
    if (!json_parse(body, &value, err))
        return err_prefix(err, "the GraphQL request");
    if (json_array_size(value) > DEFINITIONS_MAX)
        return fail_over(err, "requests in its batch", DEFINITIONS_MAX);
    if (json_array_size(value) == 0 && !add_request(value, &budget, operations, err))
        return false;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!add_request(json_array_get(value, i), &budget, operations, err))
            return false;
    *out = MOVE(operations);
    return true;
}

bool graphql_document_operations(struct reader document, json_t **out, struct err *err)
{
    json_auto_t *operations = json_array();
    size_t budget = SELECTIONS_MAX;

    if (document.left > GRAPHQL_BODY_MAX)
        return fail_over(err, "bytes", GRAPHQL_BODY_MAX);
    if (!add_document(document, &budget, operations, err))
        return false;
    *out = MOVE(operations);
    return true;
}
