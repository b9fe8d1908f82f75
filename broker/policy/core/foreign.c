#include "broker/policy/core/foreign.h"

#include "broker/policy/core/texts.h"

#define WORD_BYTES LOWER UPPER DIGITS "_-"

/* A place in a text. A recogniser takes its syntax from `in`, or returns false. */
struct foreign_cursor {
    struct reader in;
    bool starts_text, starts_segment;
    bool in_regex; /* the text has an anchor or a backslash */
    enum foreign_field field;
    const json_t *specs;
};

static bool has(struct reader text, char c)
{
    return memchr(text.at, c, text.left) != NULL;
}

static bool is_word(struct reader text, const char *bytes)
{
    return reader_span(&text, bytes).left && text.left == 0;
}

static bool ends_segment(struct reader in)
{
    return in.left == 0 || reader_peek(&in) == '/';
}

/* Takes brackets with what they hold, which may be more of them. */
static bool take_brackets(struct reader *in, const char pair[2], struct reader *inside)
{
    struct reader rest = *in;
    size_t depth = 0;
    uint8_t byte;

    while (reader_peek(in) == pair[0] && reader_byte(&rest, &byte)) {
        depth += byte == (uint8_t)pair[0];
        if (byte == (uint8_t)pair[1] && --depth == 0) {
            *inside = reader_of(in->at + 1, in->left - rest.left - 2);
            *in = rest;
            return true;
        }
    }
    return false;
}

static bool note_param(const struct foreign_cursor *at, struct reader name, struct foreign *out)
{
    if (!reader_is(name, "task") && !json_object_getn(at->specs, (const char *)name.at, name.left))
        return false;
    out->param = name;
    return true;
}

/* Bitbucket and Microsoft write real ids in braces. */
static bool is_braced_id(struct reader inside)
{
    return (inside.left == 36 && is_word(inside, DIGITS "abcdefABCDEF-")) ||
           (reader_skip(&inside, "${") && reader_chop(&inside, "}") && is_word(inside, WORD_BYTES));
}

/* {path...}, {proxy+}, {*path} and {path:.*}, but not {id:[0-9]+} */
static bool spans_segments(struct reader inside)
{
    struct reader name;

    if (reader_until(&inside, ":", &name))
        return reader_is(inside, ".*") || reader_is(inside, ".+") || reader_is(inside, "*") ||
               reader_is(inside, "path");
    return has(inside, '*') || has(inside, '+') || reader_chop(&inside, "...");
}

/* {id}, {{id}}, {path...} and {a,b} */
static bool take_braces(struct foreign_cursor *at, struct foreign *out)
{
    struct reader inside, inner;

    if (!take_brackets(&at->in, "{}", &inside) || is_braced_id(inside))
        return false;
    if (take_brackets(&inside, "{}", &inner))
        inside = reader_trim(inner);
    if (at->field == IN_VALUE && !is_word(inside, WORD_BYTES ",."))
        return false;
    if (has(inside, ',') && !has(inside, ':'))
        out->choices = inside;
    else if (!note_param(at, inside, out) && spans_segments(inside))
        out->own = "**";
    return true;
}

/* <id> and <path:name> */
static bool take_angles(struct foreign_cursor *at, struct foreign *out)
{
    struct reader inside;

    if (!take_brackets(&at->in, "<>", &inside) || !is_word(inside, WORD_BYTES ":. "))
        return false;
    if (!note_param(at, inside, out) && reader_skip(&inside, "path:"))
        out->own = "**";
    return true;
}

/* :id. Google's /things:batchGet and Microsoft's root:/a:/content have the colon elsewhere. */
static bool take_colon(struct foreign_cursor *at, struct foreign *out)
{
    struct reader name, inside;

    if (!at->starts_segment || !reader_skip(&at->in, ":"))
        return false;
    name = reader_span(&at->in, LOWER UPPER "_");
    if (name.left == 0)
        return false;
    name.left += reader_span(&at->in, WORD_BYTES).left;
    (void)take_brackets(&at->in, "()", &inside);
    if (reader_skip(&at->in, "*") || reader_skip(&at->in, "+"))
        out->own = "**";
    reader_skip(&at->in, "?");
    note_param(at, name, out);
    return ends_segment(at->in) || (at->field != IN_VALUE && reader_peek(&at->in) == '.');
}

/* $name and $(name), for a parameter only: OData has $batch, and Lambda $LATEST. */
static bool take_variable(struct foreign_cursor *at, struct foreign *out)
{
    struct reader name;

    if (!reader_skip(&at->in, "$"))
        return false;
    if (!take_brackets(&at->in, "()", &name))
        name = reader_span(&at->in, LOWER UPPER DIGITS "_");
    return note_param(at, name, out);
}

static void skip_repeat(struct reader *in)
{
    struct reader inside;

    if (!take_brackets(in, "{}", &inside))
        reader_span(in, "+*?");
}

/* [a-z], [^/]+ and [id]. An S3 key or a query's value may well have a word in brackets. */
static bool take_class(struct foreign_cursor *at, struct foreign *out)
{
    static const char *const ranges[] = {"a-z", "A-Z", "a-f", "0-9", "^/"};
    bool is_slip = at->field & (IN_PATH | IN_NAME | IN_MATCH);
    struct reader inside;

    if (!take_brackets(&at->in, "[]", &inside) || inside.left == 0)
        return false;
    for (size_t i = 0; i < COUNT(ranges); i++)
        is_slip |= memmem(inside.at, inside.left, ranges[i], strlen(ranges[i])) != NULL;
    if (reader_skip(&inside, "..."))
        out->own = "**";
    skip_repeat(&at->in);
    return is_slip;
}

/* (a|b), @(a|b) and (.*). OData has Users(*) and Users('a'). */
static bool take_group(struct foreign_cursor *at, struct foreign *out)
{
    struct reader inside;

    reader_skip(&at->in, "@");
    if (!take_brackets(&at->in, "()", &inside))
        return false;
    reader_skip(&inside, "?:");
    if (has(inside, '|'))
        out->choices = inside;
    else if (reader_is(inside, ".*") || reader_is(inside, ".+"))
        out->own = "**";
    else if (!has(inside, '\\') && !has(inside, '[') && reader_peek(&at->in) != '?')
        return false;
    reader_skip(&at->in, "?");
    return true;
}

/* \d+, \. and .+ */
static bool take_regex_atom(struct foreign_cursor *at, struct foreign *out)
{
    if (reader_skip(&at->in, "\\.")) {
        out->own = ".";
        return true;
    }
    if (reader_skip(&at->in, "\\d") || reader_skip(&at->in, "\\w")) {
        skip_repeat(&at->in);
        return true;
    }
    /* Elsewhere .* is chit's own, for a name that starts with a dot. */
    bool is_regex = at->in_regex || (at->starts_text && (at->field & (IN_MATCH | IN_VALUE)));
    if (!reader_skip(&at->in, ".+") && !(is_regex && reader_skip(&at->in, ".*")))
        return false;
    bool ends_text = at->in.left == 0 || reader_is(at->in, "$");
    out->own = ends_text && at->field != IN_VALUE ? "**" : "*";
    return ends_text || ends_segment(at->in);
}

static bool take_anchor(struct foreign_cursor *at, struct foreign *out)
{
    out->own = "";
    return (at->starts_text && reader_skip(&at->in, "^")) ||
           (reader_skip(&at->in, "$") && at->in.left == 0);
}

/* With an equals sign after it, it starts a query, for which a path has its own error. */
static bool take_question_marks(struct foreign_cursor *at, UNUSED struct foreign *out)
{
    return reader_span(&at->in, "?").left && !has(at->in, '=');
}

/* A router's name for the rest of a path. */
static bool take_rest(struct foreign_cursor *at, struct foreign *out)
{
    static const char *const names[] = {"...", "*path", "*filepath", "*splat"};

    out->own = "**";
    for (size_t i = 0; at->starts_segment && i < COUNT(names); i++)
        if (reader_is(at->in, names[i]))
            return reader_skip(&at->in, names[i]);
    return false;
}

/* a|b and a,b. A path may hold either, as Auth0's ids do, and a ref a comma. */
static bool take_list(struct foreign_cursor *at, struct foreign *out)
{
    const char *text = (const char *)at->in.at;
    bool parted = has(at->in, '|') ||
                  (has(at->in, ',') && (!text_starts(text, "refs/") || strstr(text, ",refs/")));

    return at->starts_text && parted && !strpbrk(text, "{(") &&
           reader_take(&at->in, at->in.left, &out->choices);
}

enum { IN_PATTERN = IN_PATH | IN_NAME | IN_MATCH };

static const struct {
    bool (*take)(struct foreign_cursor *at, struct foreign *out);
    unsigned fields;
} syntaxes[] = {
    {take_list, IN_NAME | IN_MATCH},
    {take_braces, IN_PATTERN | IN_PREFIX | IN_VALUE | IN_ARN | IN_HOST},
    {take_angles, IN_PATTERN | IN_PREFIX | IN_VALUE | IN_ARN | IN_HOST},
    {take_variable, IN_PATTERN | IN_PREFIX | IN_VALUE | IN_ARN | IN_HOST},
    {take_class, IN_PATTERN | IN_PREFIX | IN_VALUE | IN_ARN},
    {take_group, IN_PATTERN | IN_PREFIX | IN_VALUE | IN_ARN},
    {take_colon, IN_PATTERN | IN_PREFIX | IN_VALUE},
    {take_regex_atom, IN_PATTERN | IN_VALUE},
    {take_anchor, IN_PATTERN},
    {take_question_marks, IN_PATTERN},
    {take_rest, IN_PATH},
};

static bool find_at(const struct foreign_cursor *at, struct foreign *out)
{
    for (size_t i = 0; i < COUNT(syntaxes); i++) {
        struct foreign_cursor next = *at;

        *out = (struct foreign){.own = "*"};
        if ((syntaxes[i].fields & at->field) && syntaxes[i].take(&next, out)) {
            out->found = reader_of(at->in.at, at->in.left - next.in.left);
            out->after = next.in;
            return true;
        }
    }
    return false;
}

bool foreign_find(const char *text, size_t from, enum foreign_field field, const json_t *specs,
                  struct foreign *out)
{
    size_t len = strlen(text);
    bool in_regex = text[0] == '^' || (len && text[len - 1] == '$') || strchr(text, '\\');

    for (size_t i = from; i < len; i++) {
        const struct foreign_cursor at = {reader_of(text + i, len - i),
                                          i == 0,
                                          i == 0 || text[i - 1] == '/',
                                          in_regex,
                                          field,
                                          specs};

        if (text_starts(text + i, "${")) {
            i += strcspn(text + i, "}");
        } else if (find_at(&at, out)) {
            out->before = reader_of(text + from, i - from);
            return field != IN_VALUE || out->found.left == len;
        }
    }
    return false;
}
