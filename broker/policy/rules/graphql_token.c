#include "broker/policy/rules/graphql_token.h"

#include "base/text.h"
#include "broker/policy/core/policy_limits.h"

#define NAME_START LOWER UPPER "_"

static bool next_is(const struct reader *in, const char *set)
{
    return reader_peek(in) > 0 && strchr(set, reader_peek(in));
}

/* Servers differ on whether a lone CR, or one of Unicode's line ends, closes a comment. */
static const char *skip_comment(struct reader *in)
{
    uint32_t character;

    while (in->left && !reader_skip(in, "\n") && !reader_skip(in, "\r\n"))
        if (!utf8_take(in, &character) || (character < ' ' && character != '\t') ||
            character == 0x85 || character == 0x2028 || character == 0x2029)
            return "a comment holds a control character";
    return NULL;
}

static const char *skip_ignored(struct reader *in)
{
    for (;;) {
        reader_span(in, " \t\r\n,");
        if (reader_skip_bom(in))
            continue;
        if (!reader_skip(in, "#"))
            return NULL;
        const char *fault = skip_comment(in);
        if (fault)
            return fault;
    }
}

static const char *take_block_string(struct reader *in)
{
    uint8_t byte;

    while (!reader_skip(in, "\"\"\"")) {
        if (reader_skip(in, "\\\\\"\"\""))
            return "a block string has two backslashes before its quotes";
        if (reader_skip(in, "\\\"\"\""))
            continue;
        if (!reader_byte(in, &byte))
            return "a block string is not closed";
        if (byte < ' ' && byte != '\t' && byte != '\r' && byte != '\n')
            return "a string holds a control character";
    }
    return next_is(in, "\"") ? "a block string ends in more than three quotes" : NULL;
}

static const char *take_string(struct reader *in)
{
    uint8_t byte;

    while (!reader_skip(in, "\"")) {
        if (!reader_byte(in, &byte) || byte == '\r' || byte == '\n')
            return "a string is not closed";
        if (byte < ' ' && byte != '\t')
            return "a string holds a control character";
        if (byte != '\\')
            continue;
        if (!next_is(in, "\"\\/bfnrtu") || !reader_byte(in, &byte))
            return "a string has a bad escape";
        if (byte == 'u' && !next_is(in, "{") && reader_span(in, DIGITS "abcdefABCDEF").left < 4)
            return "a string has a bad escape";
    }
    return next_is(in, "\"") ? "two strings touch" : NULL;
}

static bool take_digits(struct reader *in)
{
    return reader_span(in, DIGITS).left > 0;
}

static const char *take_number(struct reader *in)
{
    reader_skip(in, "-");
    bool ok = take_digits(in) && (!reader_skip(in, ".") || take_digits(in));

    if (ok && (reader_skip(in, "e") || reader_skip(in, "E"))) {
        if (!reader_skip(in, "+"))
            reader_skip(in, "-");
        ok = take_digits(in);
    }
    return ok && !next_is(in, NAME_START ".") ? NULL : "a number is not well formed";
}

static const char *take_kind(struct reader *in, int *kind)
{
    uint8_t byte;

    *kind = TOKEN_VALUE;
    if (reader_skip(in, "\"\"\""))
        return take_block_string(in);
    if (reader_skip(in, "\""))
        return take_string(in);
    if (next_is(in, "-" DIGITS))
        return take_number(in);
    if (in->left == 0)
        *kind = TOKEN_END;
    else if (reader_span(in, NAME_START DIGITS).left)
        *kind = TOKEN_NAME;
    else if (reader_skip(in, "..."))
        *kind = TOKEN_SPREAD;
    else if (next_is(in, "!$():=@[]{}") && reader_byte(in, &byte))
        *kind = byte;
    else
        return "a character that is not GraphQL";
    return NULL;
}

const char *graphql_token_take(struct reader *in, struct graphql_token *out)
{
    const char *fault = skip_ignored(in);
    struct reader start = *in;

    if (!fault)
        fault = take_kind(in, &out->kind);
    out->text = reader_of(start.at, start.left - in->left);
    return fault;
}
