#include "base/document.h"
#include "base/json.h"

#include "base/file.h"
#include "base/text.h"

#include <ctype.h>
#include <endian.h>
#include <unistd.h>
#include <unistr.h>

#define SAVE_HINT "save the file as UTF-8"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum encoding { UTF8, UTF16_LITTLE, UTF16_BIG };

/* Fails with the line and column at which `before` ends. */
static bool fail_after(struct reader before, const char *hint, const char *what, struct err *err)
{
    size_t line = 1, column = 1;
    uint8_t byte;

    while (reader_byte(&before, &byte)) {
        if (byte == '\n' || (byte == '\r' && reader_peek(&before) != '\n')) {
            line++;
            column = 1;
        } else if ((byte & 0xC0) != 0x80) {
            column++;
        }
    }
    return err_set(err, ERR_MALFORMED, hint, "line %zu, column %zu: %s", line, column, what);
}

/* Without a BOM, the zero half of the first character gives UTF-16 away. */
static enum encoding take_encoding(struct reader *in)
{
    struct reader head = *in;
    uint8_t first, second;

    if (reader_skip(in, "\xFF\xFE"))
        return UTF16_LITTLE;
    if (reader_skip(in, "\xFE\xFF"))
        return UTF16_BIG;
    if (!reader_byte(&head, &first) || !reader_byte(&head, &second) || !first == !second)
        return UTF8;
    return first ? UTF16_LITTLE : UTF16_BIG;
}

/* Appends as much as is valid, and says whether that was all. This uses libunistring, because
 * iconv loads UTF-16 from a module that a confined process or a minimal system cannot open. */
static bool add_decoded(struct buf *out, struct reader in, enum encoding encoding)
{
    if (encoding == UTF8) {
        const uint8_t *broken = u8_check(in.at, in.left);

        buf_add(out, in.at, broken ? (size_t)(broken - in.at) : in.left);
        return !broken;
    }
    AUTO_WIPE uint16_t *units = xmalloc(in.left + 1);

    if ((encoding == UTF16_BIG) == (BYTE_ORDER == BIG_ENDIAN))
        memcpy(units, in.at, in.left);
    else
        swab(in.at, units, (ssize_t)in.left);
    const uint16_t *broken = u16_check(units, in.left / 2);
    size_t count = broken ? (size_t)(broken - units) : in.left / 2;
    /* With room for the longest result, the library makes no copy that would escape wiping. */
    size_t len = count * 3;

    (void)u16_to_u8(units, count, (uint8_t *)buf_reserve(out, len), &len);
    buf_grew(out, len);
    return count * 2 == in.left;
}

bool document_decode(struct reader in, struct buf *out, struct err *err)
{
    enum encoding encoding = take_encoding(&in);
    AUTO(buf) decoded = {0};
    bool valid = add_decoded(&decoded, in, encoding);
    struct reader text = buf_reader(&decoded);

    while (reader_skip_bom(&text))
        continue;
    struct reader before_nul = reader_of_text((const char *)text.at);

    if (before_nul.left < text.left)
        return fail_after(before_nul, SAVE_HINT, "a NUL byte; this is not UTF-8 or UTF-16 text",
                          err);
    if (!valid)
        return fail_after(text, SAVE_HINT,
                          encoding == UTF8 ? "the text is not UTF-8" : "broken UTF-16", err);
    buf_add(out, text.at, text.left);
    return true;
}

struct slip {
    const char *start, *what, *hint;
};

/* What people write outside strings that JSON does not have. */
static const struct slip *slip_at(struct reader in)
{
    static const char comment_hint[] = "remove it; JSON has no comments";
    static const char quote_hint[] = "use straight double quotes";
    static const struct slip trailing_comma = {",", "a trailing comma", "remove the comma"};
    static const struct slip slips[] = {
        {"//", "a comment", comment_hint},
        {"/*", "a comment", comment_hint},
        {"#", "a comment", comment_hint},
        {"'", "a single quote", quote_hint},
        {"\u201C", "a curly quote", quote_hint},
        {"\u201D", "a curly quote", quote_hint},
        {"\u00A0", "a no-break space", "replace it with a plain space"},
        {"\u200B", "a zero-width space", "remove it"},
        {"\x1A", "an end-of-file mark (Ctrl-Z)", "remove it"},
        {"```", "a Markdown fence", "keep only the JSON"},
    };

    for (size_t i = 0; i < COUNT(slips); i++)
        if (reader_skip(&in, slips[i].start))
            return &slips[i];
    if (!reader_skip(&in, ","))
        return NULL;
    reader_span(&in, " \t\r\n");
    return reader_peek(&in) == '}' || reader_peek(&in) == ']' ? &trailing_comma : NULL;
}

/* Takes a string, a word, a number or one other character, as jansson splits them. */
static struct reader take_token(struct reader *in)
{
    struct reader start = *in;
    uint32_t character;
    int first = utf8_take(in, &character) && character < 0x80 ? (int)character : 0;

    if (isalpha(first)) {
        reader_span(in, LETTERS);
    } else if (first == '"') {
        for (uint8_t byte; reader_byte(in, &byte) && byte != '"';)
            if (byte == '\\' && !reader_take(in, 1, NULL))
                break;
    } else if (first == '-' || isdigit(first)) {
        reader_span(in, DIGITS);
        if (reader_skip(in, "."))
            reader_span(in, DIGITS);
        if (reader_skip(in, "e") || reader_skip(in, "E")) {
            (void)(reader_skip(in, "+") || reader_skip(in, "-"));
            reader_span(in, DIGITS);
        }
    }
    return reader_of(start.at, start.left - in->left);
}

/* The first thing in a string that JSON does not allow there, or NULL. */
static const char *string_fault(struct reader in)
{
    for (uint8_t byte; reader_byte(&in, &byte);) {
        if (byte == '\n')
            return "a string runs past the end of its line";
        if (byte < ' ')
            return "a control character or line end inside a string";
        if (byte == '\\' &&
            !(reader_skip(&in, "u") ? reader_span(&in, DIGITS "abcdefABCDEF").left >= 4
                                    : reader_byte(&in, &byte) && strchr("\"\\/bfnrt", byte)))
            return "a bad escape in a string; write a backslash as \\\\";
    }
    return NULL;
}

enum expected { EXPECT_DOCUMENT, EXPECT_KEY, EXPECT_COLON, EXPECT_VALUE, EXPECT_COMMA };

/* Where a walk through valid JSON stands. */
struct syntax {
    enum expected expected;
    struct buf open; /* the brackets that are not closed yet */
};

static void syntax_drop(struct syntax *syntax)
{
    buf_drop(&syntax->open);
}

static bool in_object(const struct syntax *syntax)
{
    return syntax->open.len && syntax->open.data[syntax->open.len - 1] == '{';
}

/* Steps over a token that jansson accepted, given its first byte. */
static void syntax_step(struct syntax *syntax, int first)
{
    if (first == '{' || first == '[')
        buf_add_char(&syntax->open, (char)first);
    else if ((first == '}' || first == ']') && syntax->open.len)
        buf_truncate(&syntax->open, syntax->open.len - 1);

    if (first == '{' || (first == ',' && in_object(syntax)))
        syntax->expected = EXPECT_KEY;
    else if (first == '[' || first == ',' || first == ':')
        syntax->expected = EXPECT_VALUE;
    else
        syntax->expected =
            first == '"' && syntax->expected == EXPECT_KEY ? EXPECT_COLON : EXPECT_COMMA;
}

/* Why `token` cannot stand where the walk is. */
static const char *syntax_fault(const struct syntax *syntax, struct reader token)
{
    int first = reader_peek(&token);

    if (first == '"' && string_fault(token))
        return string_fault(token);
    if (syntax->expected == EXPECT_DOCUMENT)
        return "expected a JSON object, starting with '{'";
    if (syntax->expected == EXPECT_COLON)
        return "expected ':'";
    if (syntax->expected == EXPECT_COMMA)
        return in_object(syntax) ? "expected ',' or '}'" : "expected ',' or ']'";
    if (syntax->expected == EXPECT_KEY && first != '"')
        return "expected a key in double quotes";
    return strchr("\"}],:", first) ? "invalid JSON" : "not a JSON value; put text in double quotes";
}

/* jansson's own text quotes the input, which may be a secret's file given by mistake. */
static const char *fault_words(enum json_error_code code, const struct syntax *syntax,
                               struct reader token)
{
    switch (code) {
    case json_error_premature_end_of_input:
        return "the text ends too early; a bracket or a quote is not closed";
    case json_error_end_of_input_expected:
        return "more text follows the object";
    case json_error_null_character:
    case json_error_null_byte_in_key:
        return "a NUL character";
    case json_error_numeric_overflow:
        return "the number is too large";
    case json_error_stack_overflow:
        return "nested too deeply";
    default:
        return syntax_fault(syntax, token);
    }
}

/* Walks up to the place where jansson stopped, to name the cause in a writer's terms. */
static bool explain_fault(struct reader text, const json_error_t *fault, struct err *err)
{
    const uint8_t *stop = text.at + fault->position;
    struct reader in = text, token = reader_of(text.at, 0);
    AUTO(syntax) syntax = {0};

    for (reader_span(&in, " \t\r\n"); in.left && in.at < stop; reader_span(&in, " \t\r\n")) {
        const struct slip *slip = slip_at(in);

        if (slip)
            return fail_after(reader_of(text.at, text.left - in.left), slip->hint, slip->what, err);
        if (token.left)
            syntax_step(&syntax, reader_peek(&token));
        token = take_token(&in);
    }
    /* The place is the start of the string that jansson stopped in, or else its last byte. */
    bool in_string = reader_peek(&token) == '"' && stop <= token.at + token.left;
    struct reader before =
        reader_of(text.at, (size_t)((in_string ? token.at : stop - 1) - text.at));

    if (json_error_code(fault) != json_error_duplicate_key)
        return fail_after(before, "correct the JSON there",
                          fault_words(json_error_code(fault), &syntax, token), err);
    err_set(err, ERR_MALFORMED, "", "the key %.*s is repeated", (int)token.left, token.at);
    return fail_after(before, "keep one of the two", err->message, err);
}

bool document_parse(struct reader in, json_t **out, struct err *err)
{
    AUTO(buf) text = {0};
    json_error_t fault = {0};

    if (in.left > DOCUMENT_MAX)
        return err_set(err, ERR_TOO_LARGE, "check that this is the right input",
                       "longer than the limit of %d bytes", DOCUMENT_MAX);
    if (!document_decode(in, &text, err))
        return false;
    in = buf_reader(&text);
    if (reader_trim(in).left == 0)
        return err_set(err, ERR_MALFORMED, "write one JSON object", "the file is empty");

    json_auto_t *value = json_loadb((const char *)in.at, in.left, JSON_REJECT_DUPLICATES, &fault);
    if (!value)
        return explain_fault(in, &fault, err);
    if (!json_is_object(value))
        return err_set(err, ERR_MALFORMED, "write one JSON object, starting with '{'",
                       "the file holds a list, not an object");
    *out = MOVE(value);
    return true;
}

bool document_load(const char *path, json_t **out, struct err *err)
{
    bool piped = text_equal(path, "-");
    const char *name = piped ? "standard input" : path;
    AUTO(buf) bytes = {0};

    if (piped && !fd_read_all(STDIN_FILENO, DOCUMENT_MAX, &bytes, err))
        return err_prefix(err, "%s", name);
    if (!piped && !file_read(path, DOCUMENT_MAX, &bytes, err))
        return false;
    return document_parse(buf_reader(&bytes), out, err) || err_prefix(err, "%s", name);
}

static bool fail_unknown_key(const char *key, const char *place, const char *const *keys,
                             struct err *err)
{
    const char *nearest = text_nearest(key, keys);
    AUTO(buf) hint = {0};

    if (nearest)
        buf_printf(&hint, "did you mean \"%s\"? ", nearest);
    buf_add_text(&hint, *keys ? "the keys here are" : "no key is valid here");
    for (const char *const *at = keys; *at; at++)
        buf_printf(&hint, "%s %s", at == keys ? "" : ",", *at);
    return err_set(err, ERR_MALFORMED, buf_text(&hint), "%s%s%.80s: unknown key", place,
                   *place ? "." : "", key);
}

bool document_check_keys(const json_t *value, const char *place, const char *const *keys,
                         struct err *err)
{
    if (!json_is_object(value))
        return err_set(err, ERR_MALFORMED, "write it as {\"key\": value, ...}",
                       "%s: must be an object", *place ? place : "the document");
    JSON_EACH_MEMBER (key, member, value) {
        const char *const *known = keys;

        while (*known && strcmp(*known, key) != 0)
            known++;
        if (!*known)
            return fail_unknown_key(key, place, keys, err);
    }
    return true;
}
