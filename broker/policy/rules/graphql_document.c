/* Only the top level of each operation and fragment is parsed. Arguments and deeper selections are
 * tokenized and skipped with their brackets checked, so nothing in them can pass for the top. */
#include "broker/policy/rules/graphql_document.h"

#include "base/json.h"
#include "broker/policy/core/policy_limits.h"
#include "broker/policy/rules/graphql_token.h"

enum {
    BRACKET_DEPTH_MAX = 64, /* brackets within brackets */
    DEFINITIONS_MAX = 256,  /* operations and fragments in a document, and requests in a batch */
    GRAPHQL_NAME_MAX = 256,
    /* Fields and spreads at the top level, counted each time that an operation reaches them. */
    SELECTIONS_MAX = PARTS_MAX,
};

#define HINT "send the query as GraphQL text in {\"query\": ...}"

/* An operation or a fragment. Each set is the keys of an object, which keeps their order. */
struct graphql_definition {
    const char *op; /* NULL for a fragment */
    json_t *fields, *spreads;
};

/* What the documents of one request add up to. */
struct graphql_request {
    ARRAY(struct action_part) parts;
    struct arena *arena;
    size_t budget; /* selections that it may still have */
};

struct graphql_parser {
    struct reader in;
    size_t len;
    struct graphql_token token; /* the next one */
    struct reader name;         /* the last that take_name took */
    ARRAY(struct graphql_definition) definitions;
    json_t *fragments; /* by name, the index of each in `definitions` */
    struct graphql_request *request;
    struct err *err;
};

static void graphql_request_drop(struct graphql_request *request)
{
    free(request->parts.at);
}

static void graphql_parser_drop(struct graphql_parser *p)
{
    for (size_t i = 0; i < p->definitions.count; i++) {
        json_decref(p->definitions.at[i].fields);
        json_decref(p->definitions.at[i].spreads);
    }
    free(p->definitions.at);
    json_decref(p->fragments);
}

static bool fail(const struct graphql_parser *p, const char *what)
{
    return err_set(p->err, ERR_MALFORMED, HINT, "bad GraphQL near byte %zu: %s",
                   p->len - p->in.left, what);
}

static bool fail_over(struct err *err, const char *what, int limit)
{
    return err_set(err, ERR_TOO_LARGE, "split it into several requests",
                   "the GraphQL request has more than %d %s", limit, what);
}

static bool spend(const struct graphql_parser *p, size_t count)
{
    if (count > p->request->budget)
        return fail_over(p->err, "top-level fields and spreads", SELECTIONS_MAX);
    p->request->budget -= count;
    return true;
}

static bool advance(struct graphql_parser *p)
{
    const char *fault = graphql_token_take(&p->in, &p->token);

    return !fault || fail(p, fault);
}

static bool at_word(const struct graphql_parser *p, const char *word)
{
    return p->token.kind == TOKEN_NAME && reader_is(p->token.text, word);
}

static bool take_name(struct graphql_parser *p)
{
    if (p->token.kind != TOKEN_NAME)
        return fail(p, "expected a name");
    if (p->token.text.left > GRAPHQL_NAME_MAX)
        return fail_over(p->err, "bytes in a name", GRAPHQL_NAME_MAX);
    p->name = p->token.text;
    return advance(p);
}

/* Skips a bracketed group, if one that starts with `opener` is next. */
static bool skip_group(struct graphql_parser *p, int opener)
{
    int closers[BRACKET_DEPTH_MAX];
    size_t depth = 0;

    if (p->token.kind != opener)
        return true;
    do {
        int kind = p->token.kind;

        if (kind == '(' || kind == '[' || kind == '{') {
            if (depth == BRACKET_DEPTH_MAX)
                return fail_over(p->err, "levels of brackets", BRACKET_DEPTH_MAX);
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

static bool skip_directives(struct graphql_parser *p)
{
    while (p->token.kind == '@')
        if (!advance(p) || !take_name(p) || !skip_group(p, '('))
            return false;
    return true;
}

/* Adds the name that was just taken to the set. */
static bool note(const struct graphql_parser *p, json_t *set)
{
    if (json_object_size(set) >= SELECTIONS_MAX)
        return fail_over(p->err, "top-level fields and spreads", SELECTIONS_MAX);
    json_object_setn_new_nocheck(set, (const char *)p->name.at, p->name.left, json_true());
    return true;
}

static bool parse_field(struct graphql_parser *p, struct graphql_definition *definition)
{
    /* A name before a colon is an alias. */
    if (!take_name(p) || (p->token.kind == ':' && !(advance(p) && take_name(p))))
        return false;
    return note(p, definition->fields) && skip_group(p, '(') && skip_directives(p) &&
           skip_group(p, '{');
}

static bool open_selections(struct graphql_parser *p, size_t *depth)
{
    if (!skip_directives(p))
        return false;
    if (p->token.kind != '{')
        return fail(p, "expected '{'");
    return (++*depth <= BRACKET_DEPTH_MAX ||
            fail_over(p->err, "levels of brackets", BRACKET_DEPTH_MAX)) &&
           advance(p);
}

/* After "...": a fragment's name, or an inline fragment, whose fields are top-level ones too. */
static bool parse_spread(struct graphql_parser *p, struct graphql_definition *definition,
                         size_t *depth)
{
    if (at_word(p, "on"))
        return advance(p) && take_name(p) && open_selections(p, depth);
    if (p->token.kind != TOKEN_NAME)
        return open_selections(p, depth);
    return take_name(p) && note(p, definition->spreads) && skip_directives(p);
}

static bool parse_selections(struct graphql_parser *p, struct graphql_definition *definition)
{
    size_t depth = 0;
    bool ok = open_selections(p, &depth);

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

static bool parse_fragment(struct graphql_parser *p, struct graphql_definition *definition)
{
    if (!advance(p) || !take_name(p))
        return false;
    if (json_object_getn(p->fragments, (const char *)p->name.at, p->name.left))
        return fail(p, "two fragments have the same name");
    if (!at_word(p, "on") || reader_is(p->name, "on"))
        return fail(p, "expected a fragment's name, then 'on'");
    json_object_setn_new_nocheck(p->fragments, (const char *)p->name.at, p->name.left,
                                 json_integer(definition - p->definitions.at));
    return advance(p) && take_name(p) && parse_selections(p, definition);
}

static bool parse_operation(struct graphql_parser *p, struct graphql_definition *definition)
{
    definition->op = "query";
    if (p->token.kind != '{') {
        if (!at_word(p, "query") && !at_word(p, "mutation") && !at_word(p, "subscription"))
            return fail(p, "expected a query, a mutation or a fragment");
        definition->op = arena_copy(p->request->arena, p->token.text);
        if (!advance(p) || (p->token.kind == TOKEN_NAME && !take_name(p)) || !skip_group(p, '('))
            return false;
    }
    return parse_selections(p, definition);
}

static bool parse_document(struct graphql_parser *p)
{
    if (!advance(p))
        return false;
    for (size_t count = 0; p->token.kind != TOKEN_END; count++) {
        if (count == DEFINITIONS_MAX)
            return fail_over(p->err, "operations and fragments", DEFINITIONS_MAX);
        ARRAY_ADD(&p->definitions, {.fields = json_object(), .spreads = json_object()});
        if (!(at_word(p, "fragment") ? parse_fragment : parse_operation)(p,
                                                                         &p->definitions.at[count]))
            return false;
    }
    return p->definitions.count > json_object_size(p->fragments) || fail(p, "it has no operation");
}

/* The set of spreads is its own work list: jansson iterates in the order of insertion, and a name
 * enters once, so a cycle of fragments ends. */
static bool resolve_spreads(const struct graphql_parser *p,
                            const struct graphql_definition *operation)
{
    json_t *spreads = operation->spreads;

    for (void *at = json_object_iter(spreads); at; at = json_object_iter_next(spreads, at)) {
        const json_t *index = json_object_get(p->fragments, json_object_iter_key(at));

        if (!index)
            return fail(p, "a spread names no fragment");
        const struct graphql_definition *fragment = &p->definitions.at[json_integer_value(index)];
        if (!spend(p, json_object_size(fragment->fields) + json_object_size(fragment->spreads)))
            return false;
        json_object_update(operation->fields, fragment->fields);
        json_object_update(spreads, fragment->spreads);
    }
    return true;
}

static bool add_operation(const struct graphql_parser *p,
                          const struct graphql_definition *operation)
{
    struct graphql_request *request = p->request;
    size_t first = request->parts.count;

    if (!spend(p, json_object_size(operation->fields)) || !resolve_spreads(p, operation))
        return false;
    JSON_EACH_MEMBER (name, unused, operation->fields)
        ARRAY_ADD(&request->parts, {operation->op, arena_text(request->arena, name),
                                    .starts_group = request->parts.count == first});
    return request->parts.count > first || fail(p, "an operation has no field");
}

static bool add_document(struct reader document, struct graphql_request *request, struct err *err)
{
    AUTO(graphql_parser) p = {document, document.left, .fragments = json_object(),
                              .request = request, .err = err};

    if (!parse_document(&p))
        return false;
    for (size_t i = 0; i < p.definitions.count; i++)
        if (p.definitions.at[i].op && !add_operation(&p, &p.definitions.at[i]))
            return false;
    return true;
}

/* Any other member might name a stored document, or be "query" to a server that ignores case. */
static bool add_request(const json_t *request, struct graphql_request *out, struct err *err)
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
    return add_document(reader_of(json_string_value(query), json_string_length(query)), out, err);
}

bool graphql_read_parts(struct reader body, struct arena *arena, struct action *action,
                        struct err *err)
{
    AUTO(graphql_request) request = {.arena = arena, .budget = SELECTIONS_MAX};
    json_auto_t *value = NULL;

    if (body.left > GRAPHQL_BODY_MAX)
        return fail_over(err, "bytes", GRAPHQL_BODY_MAX);
    if (!json_parse(body, &value, err))
        return err_prefix(err, "the GraphQL request");
    if (json_array_size(value) > DEFINITIONS_MAX)
        return fail_over(err, "requests in its batch", DEFINITIONS_MAX);
    if (json_array_size(value) == 0 && !add_request(value, &request, err))
        return false;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!add_request(json_array_get(value, i), &request, err))
            return false;
    action->parts = (const void *)arena_copy(
        arena, reader_of(request.parts.at, request.parts.count * sizeof *request.parts.at));
    action->part_count = request.parts.count;
    return true;
}
