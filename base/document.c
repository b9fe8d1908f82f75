#include "base/document.h"

#include "base/file.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

#define SAVE_HINT "save the file as UTF-8"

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

static bool take_unit(struct reader *in, enum encoding encoding, uint32_t *out)
{
    uint8_t first, second;

    if (!reader_byte(in, &first) || !reader_byte(in, &second))
        return false;
    *out = encoding == UTF16_BIG ? (uint32_t)first << 8 | second : (uint32_t)second << 8 | first;
    return true;
}

static bool take_character(struct reader *in, enum encoding encoding, uint32_t *out)
{
    uint32_t low;

    if (encoding == UTF8)
        return utf8_take(in, out);
    if (!take_unit(in, encoding, out))
        return false;
    if ((*out & 0xF800) != 0xD800)
        return true;
    if (*out >= 0xDC00 || !take_unit(in, encoding, &low) || (low & 0xFC00) != 0xDC00)
        return false;
    *out = 0x10000 + ((*out & 0x3FF) << 10 | (low & 0x3FF));
    return true;
}

bool document_decode(struct reader in, struct buf *out, struct err *err)
{
    enum encoding encoding = take_encoding(&in);
    AUTO(buf) text = {0};

    while (in.left) {
        struct reader before = reader_of(text.data, text.len);
        uint32_t character;

        if (!take_character(&in, encoding, &character))
            return fail_after(before, SAVE_HINT,
                              encoding == UTF8 ? "the text is not UTF-8" : "broken UTF-16", err);
        if (character == 0)
            return fail_after(before, SAVE_HINT, "a NUL byte; this is not UTF-8 or UTF-16 text",
                              err);
        if (character != 0xFEFF || text.len)
            buf_add_utf8(&text, character);
    }
    buf_add(out, text.data, text.len);
    return buf_check(&text, err) && buf_check(out, err);
}

/* Takes the rest of a string whose opening quote is already consumed. */
static struct reader take_string(struct reader *in)
{
    struct reader start = *in;
    uint8_t byte;

    while (reader_byte(in, &byte) && byte != '"')
        if (byte == '\\' && !reader_take(in, 1, NULL))
            break;
    return reader_of(start.at, start.left > in->left ? start.left - in->left - 1 : 0);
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

/* jansson's own text quotes the input, which may be a secret's file given by mistake. */
static const char *fault_words(const json_error_t *fault)
{
    static const char *const words[][2] = {
        {"'}' expected", "expected ',' or '}'"},
        {"']' expected", "expected ',' or ']'"},
        {"':' expected", "expected ':'"},
        {"string or '}' expected", "expected a key in double quotes"},
        {"'[' or '{' expected", "expected a JSON object, starting with '{'"},
        {"end of file expected", "more text follows the object"},
        {"invalid token", "not a JSON value; put text in double quotes"},
        {"invalid escape", "a bad escape in a string; write a backslash as \\\\"},
        {"unexpected newline", "a string runs past the end of its line"},
        {"control character", "a control character or line end inside a string"},
        {"\\u0000", "a NUL character"},
        {"NUL byte", "a NUL character"},
        {"too big", "the number is too large"},
        {"maximum parsing depth", "nested too deeply"},
    };

    if (json_error_code(fault) == json_error_premature_end_of_input)
        return "the text ends too early; a bracket or a quote is not closed";
    for (size_t i = 0; i < COUNT(words); i++)
        if (text_starts(fault->text, words[i][0]))
            return words[i][1];
    return "invalid JSON";
}

/* Walks up to the place where jansson stopped, to name the cause in a writer's terms. */
static bool explain_fault(struct reader text, const json_error_t *fault, struct err *err)
{
    struct reader in = text, key = reader_of_text(""), before = key;
    uint8_t byte;

    while (text.left - in.left < (size_t)fault->position) {
        const struct slip *slip = slip_at(in);

        before = reader_of(text.at, text.left - in.left);
        if (slip)
            return fail_after(before, slip->hint, slip->what, err);
        if (!reader_byte(&in, &byte))
            break;
        if (byte == '"')
            key = take_string(&in);
    }
    if (json_error_code(fault) != json_error_duplicate_key)
        return fail_after(before, "correct the JSON there", fault_words(fault), err);
    err_set(err, ERR_MALFORMED, "", "the key \"%.*s\" is repeated", (int)key.left, key.at);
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
    in = reader_of(text.data, text.len);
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
    return document_parse(reader_of(bytes.data, bytes.len), out, err) ||
           err_prefix(err, "%s", name);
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
    const char *key;
    json_t *member;

    if (!json_is_object(value))
        return err_set(err, ERR_MALFORMED, "write it as {\"key\": value, ...}",
                       "%s: must be an object", *place ? place : "the document");
    json_object_foreach ((json_t *)value, key, member) {
        const char *const *known = keys;

        while (*known && strcmp(*known, key) != 0)
            known++;
        if (!*known)
            return fail_unknown_key(key, place, keys, err);
    }
    return true;
}
