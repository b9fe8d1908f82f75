/* A fragment is read again wherever it is spread, so one budget of tokens bounds the work, and a
 * cycle ends at the limit of depth. */
#include "broker/policy/rules/graphql_outline.h"

#include "base/text.h"
#include "broker/policy/core/policy_limits.h"
#include "broker/policy/core/texts.h"
#include "broker/policy/rules/graphql_token.h"

enum {
    OUTLINE_DEPTH_MAX = 48,
    OUTLINE_TOKENS_MAX = 50000,
    OUTLINE_BYTES_MAX = 4 << 20, /* of tokens that are read and of arguments that are written */
    ARGUMENT_MAX = 2048,         /* bytes of a name, or of a value that a rule can see */
};

struct outliner {
    struct reader in;
    struct graphql_token token; /* the next one */
    struct reader document;
    const json_t *variables;
    json_t *fragments; /* by name, the offset of each in the document */
    json_t *tree;
    json_t *arguments; /* by "OP FIELD", a list of lines */
    json_t *below;     /* by "OP FIELD", the trees that stand below it */
    const char *op;
    const struct id_lookup *ids;
    size_t tokens, bytes;
    unsigned depth;
};

static void outliner_drop(struct outliner *o)
{
    json_decref(o->fragments);
    json_decref(o->tree);
    json_decref(o->arguments);
    json_decref(o->below);
}

static bool charge(struct outliner *o, size_t bytes)
{
    o->bytes += bytes;
    return ++o->tokens <= OUTLINE_TOKENS_MAX && o->bytes <= OUTLINE_BYTES_MAX;
}

static bool advance(struct outliner *o)
{
    size_t left = o->in.left;

    return o->token.kind != TOKEN_END && !graphql_token_take(&o->in, &o->token) &&
           charge(o, left - o->in.left);
}

static bool start_at(struct outliner *o, size_t offset)
{
    o->in = o->document;
    o->token.kind = TOKEN_VALUE;
    return reader_take(&o->in, offset, NULL) && advance(o);
}

static bool take(struct outliner *o, int kind)
{
    return o->token.kind == kind && advance(o);
}

static bool take_name(struct outliner *o, struct reader *name)
{
    *name = o->token.text;
    return name->left <= ARGUMENT_MAX && take(o, TOKEN_NAME);
}

static bool at_word(const struct outliner *o, const char *word)
{
    return o->token.kind == TOKEN_NAME && reader_is(o->token.text, word);
}

/* graphql_read_parts has seen that brackets of all sorts match. */
static bool skip_group(struct outliner *o, int opener, int closer)
{
    for (size_t depth = 0; depth || o->token.kind == opener;) {
        depth += o->token.kind == opener;
        depth -= o->token.kind == closer;
        if (!advance(o))
            return false;
        if (depth == 0)
            break;
    }
    return true;
}

static bool skip_directives(struct outliner *o)
{
    while (o->token.kind == '@')
        if (!advance(o) || !take(o, TOKEN_NAME) || !skip_group(o, '(', ')'))
            return false;
    return true;
}

/* ---- Arguments ---- */

/* A value that cannot be told is written as empty, which no rule accepts. */
static bool add_pair(struct outliner *o, const char *key, struct reader value, struct buf *line)
{
    size_t before = line->len;

    if (value.left > ARGUMENT_MAX || (value.left && memchr(value.at, 0, value.left)))
        value = reader_of_text("");
    AUTO_FREE char *text = xstrndup(value.left ? (const char *)value.at : "", value.left);
    const char *owner = o->ids ? o->ids->find(o->ids->origin, text) : NULL;

    buf_printf(line, "%s%s=", line->len ? "&" : "", key);
    buf_add_percent(line, value, "");
    if (owner) {
        buf_printf(line, "&" ID_MARK "%s=", key);
        buf_add_percent(line, reader_of_text(owner), "");
    }
    return charge(o, line->len - before);
}

/* NOLINTNEXTLINE(misc-no-recursion): each level adds to the key, which ARGUMENT_MAX bounds */
static bool add_json(struct outliner *o, const char *key, const json_t *value, struct buf *line)
{
    if (!json_is_object(value))
        return add_pair(o, key, reader_of(json_string_value(value), json_string_length(value)),
                        line);
    JSON_EACH_MEMBER (name, member, value) {
        AUTO_FREE char *inner = text_format("%s.%s", key, name);

        if (!text_only(name, LOWER UPPER DIGITS "_") || strlen(inner) > ARGUMENT_MAX ||
            !add_json(o, inner, member, line))
            return false;
    }
    return true;
}

static bool read_members(struct outliner *o, const char *key, int closer, struct buf *line);

/* NOLINTNEXTLINE(misc-no-recursion): graphql_read_parts bounds the depth of brackets */
static bool read_value(struct outliner *o, const char *key, struct buf *line)
{
    struct reader text = o->token.text;

    switch (o->token.kind) {
    case '$':
        /* Its default is not looked up, so a variable that was not sent has no value. */
        return advance(o) && take_name(o, &text) &&
               add_json(o, key, json_object_getn(o->variables, (const char *)text.at, text.left),
                        line);
    case '{':
        return advance(o) && read_members(o, key, '}', line);
    case '[':
        return skip_group(o, '[', ']') && add_json(o, key, NULL, line);
    case TOKEN_NAME:
        return add_pair(o, key, text, line) && advance(o);
    default: {
        /* Where JSON can read a string at all, it reads it as GraphQL does. */
        json_auto_t *value = json_loadb((const char *)text.at, text.left, JSON_DECODE_ANY, NULL);

        return add_json(o, key, value, line) && take(o, TOKEN_VALUE);
    }
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): as above */
static bool read_members(struct outliner *o, const char *key, int closer, struct buf *line)
{
    while (o->token.kind != closer) {
        struct reader name;

        if (!take_name(o, &name) || !take(o, ':'))
            return false;
        AUTO_FREE char *inner =
            text_format("%s%s%.*s", key, *key ? "." : "", (int)name.left, name.at);
        if (!read_value(o, inner, line))
            return false;
    }
    return advance(o);
}

/* ---- Selections ---- */

static json_t *member_of(json_t *object, const char *key, json_t *(*make)(void))
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, make());
    return json_object_get(object, key);
}

static bool read_top_field(struct outliner *o, struct reader name, const char *key, json_t *below)
{
    AUTO_FREE char *part = text_format("%s %.*s", o->op, (int)name.left, name.at);
    AUTO(buf) line = {0};

    if (o->token.kind == '(' && !(advance(o) && read_members(o, "", ')', &line)))
        return false;
    json_array_append_new(member_of(o->arguments, part, json_array), json_string(buf_text(&line)));
    json_object_set(member_of(o->below, part, json_object), key, below);
    return true;
}

static bool read_selections(struct outliner *o, json_t *tree);

/* NOLINTNEXTLINE(misc-no-recursion): OUTLINE_DEPTH_MAX bounds it */
static bool read_field(struct outliner *o, json_t *tree)
{
    struct reader alias, name;

    if (!take_name(o, &alias))
        return false;
    name = alias;
    if (o->token.kind == ':' && !(advance(o) && take_name(o, &name)))
        return false;
    AUTO_FREE char *key =
        text_format("%.*s:%.*s", (int)alias.left, alias.at, (int)name.left, name.at);
    json_t *below = member_of(tree, key, json_object);

    return (tree == o->tree ? read_top_field(o, name, key, below) : skip_group(o, '(', ')')) &&
           skip_directives(o) && (o->token.kind != '{' || read_selections(o, below));
}

/* NOLINTNEXTLINE(misc-no-recursion): as above */
static bool read_spread(struct outliner *o, json_t *tree)
{
    struct reader name;

    if (at_word(o, "on")) {
        if (!advance(o) || !take(o, TOKEN_NAME))
            return false;
    } else if (o->token.kind == TOKEN_NAME) {
        if (!take_name(o, &name) || !skip_directives(o))
            return false;
        const json_t *offset = json_object_getn(o->fragments, (const char *)name.at, name.left);
        const struct reader rest = o->in;
        const struct graphql_token next = o->token;

        if (!offset || !start_at(o, (size_t)json_integer_value(offset)) ||
            !read_selections(o, tree))
            return false;
        o->in = rest;
        o->token = next;
        return true;
    }
    return skip_directives(o) && read_selections(o, tree);
}

/* NOLINTNEXTLINE(misc-no-recursion): as above */
static bool read_selections(struct outliner *o, json_t *tree)
{
    if (++o->depth > OUTLINE_DEPTH_MAX || !take(o, '{'))
        return false;
    while (o->token.kind != '}')
        if (!(o->token.kind == TOKEN_SPREAD ? advance(o) && read_spread(o, tree)
                                            : read_field(o, tree)))
            return false;
    o->depth--;
    return advance(o);
}

/* Goes to the brace that opens the selections of a definition. */
static bool skip_heading(struct outliner *o)
{
    while (o->token.kind != '{')
        if (!(o->token.kind == '(' ? skip_group(o, '(', ')') : advance(o)))
            return false;
    return true;
}

static bool find_fragments(struct outliner *o)
{
    json_object_clear(o->fragments);
    if (!start_at(o, 0))
        return false;
    while (o->token.kind != TOKEN_END) {
        struct reader name = {0};

        if ((at_word(o, "fragment") && !(advance(o) && take_name(o, &name))) || !skip_heading(o))
            return false;
        if (name.left)
            json_object_setn_new(o->fragments, (const char *)name.at, name.left,
                                 json_integer(o->token.text.at - o->document.at));
        if (!skip_group(o, '{', '}'))
            return false;
    }
    return true;
}

static bool read_request(struct outliner *o, const json_t *request)
{
    const json_t *query = json_object_get(request, "query");

    o->document = reader_of(json_string_value(query), json_string_length(query));
    o->variables = json_object_get(request, "variables");
    if (!find_fragments(o) || !start_at(o, 0))
        return false;
    while (o->token.kind != TOKEN_END) {
        bool fragment = at_word(o, "fragment");

        o->op = at_word(o, "mutation")       ? "mutation"
                : at_word(o, "subscription") ? "subscription"
                                             : "query";
        if (!skip_heading(o) || !(fragment ? skip_group(o, '{', '}') : read_selections(o, o->tree)))
            return false;
    }
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): OUTLINE_DEPTH_MAX bounds the tree */
static void write_selection(const json_t *tree, struct buf *out)
{
    JSON_EACH_MEMBER (key, below, tree) {
        buf_add_text(out, strchr(key, ':') + 1);
        if (json_object_size(below)) {
            buf_add_char(out, '{');
            write_selection(below, out);
        }
        buf_add_char(out, json_object_size(below) ? '}' : ' ');
    }
}

/* Parts of one name share their texts in the gateway, but each is sent to the keeper. */
static bool describe_part(struct outliner *o, struct arena *arena, struct action_part *part)
{
    AUTO_FREE char *name = text_format("%s %s", part->op, part->name);
    AUTO(buf) arguments = {0};
    AUTO(buf) selection = {0};

    JSON_EACH (i, line, json_object_get(o->arguments, name))
        buf_printf(&arguments, "%s\n", json_string_value(line));
    JSON_EACH_MEMBER (key, below, json_object_get(o->below, name))
        write_selection(below, &selection);
    if (!charge(o, arguments.len + selection.len))
        return false;
    if (arguments.len && arguments.len <= ACTION_TEXT_MAX && selection.len <= ACTION_TEXT_MAX) {
        part->arguments = arena_text(arena, buf_text(&arguments));
        part->selection = arena_text(arena, buf_text(&selection));
    }
    return true;
}

json_t *graphql_outline(struct reader body, const struct id_lookup *ids, struct arena *arena,
                        struct action *action)
{
    AUTO(outliner) o = {.fragments = json_object(),
                        .tree = json_object(),
                        .arguments = json_object(),
                        .below = json_object(),
                        .ids = ids};
    json_auto_t *value = NULL;

    if (!json_parse(body, &value, IGNORE_ERR) ||
        (!json_is_array(value) && !read_request(&o, value)))
        return NULL;
    JSON_EACH (i, request, value)
        if (!read_request(&o, request))
            return NULL;
    for (size_t i = 0; i < action->part_count; i++)
        if (!describe_part(&o, arena, (struct action_part *)&action->parts[i]))
            return NULL;
    return json_incref(o.tree);
}
