#include "broker/sandbox/gitconfig_parse.h"

#include "base/buf.h"

#include <ctype.h>

#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-"
#define BLANKS " \t\r"

struct config_parser {
    struct reader in;
    struct buf section, subsection, name, value;
    bool has_subsection, has_value;
};

static void config_parser_drop(struct config_parser *parser)
{
    buf_drop(&parser->section);
    buf_drop(&parser->subsection);
    buf_drop(&parser->name);
    buf_drop(&parser->value);
}

static bool take_lower(struct reader *in, const char *set, struct buf *out)
{
    struct reader word = reader_span(in, set);

    buf_truncate(out, 0);
    for (uint8_t c; reader_byte(&word, &c);)
        buf_add_char(out, (char)tolower(c));
    return out->len > 0;
}

static bool take_quoted_subsection(struct reader *in, struct buf *out)
{
    buf_truncate(out, 0);
    for (uint8_t c; reader_byte(in, &c);) {
        if (c == '"')
            return true;
        if ((c == '\\' && !reader_byte(in, &c)) || c == '\n' || c == '\0')
            return false;
        buf_add_char(out, (char)c);
    }
    return false;
}

static bool take_header(struct config_parser *parser)
{
    struct reader *in = &parser->in;

    if (!take_lower(in, NAME_BYTES, &parser->section))
        return false;
    parser->has_subsection = reader_peek(in) != ']';
    if (!parser->has_subsection)
        return reader_skip(in, "]");
    if (reader_skip(in, "."))
        return take_lower(in, NAME_BYTES ".", &parser->subsection) && reader_skip(in, "]");
    return reader_span(in, BLANKS).left && reader_skip(in, "\"") &&
           take_quoted_subsection(in, &parser->subsection) && reader_skip(in, "]");
}

static void skip_line(struct reader *in)
{
    struct reader line;

    if (!reader_field(in, '\n', &line))
        *in = reader_of_text("");
}

static bool take_escape(struct reader *in, struct buf *out)
{
    static const char *const escapes[][2] = {
        {"\n", ""}, {"\r\n", ""}, {"n", "\n"}, {"t", "\t"}, {"b", "\b"}, {"\\", "\\"}, {"\"", "\""},
    };

    for (size_t i = 0; i < COUNT(escapes); i++) {
        if (reader_skip(in, escapes[i][0])) {
            buf_add_text(out, escapes[i][1]);
            return true;
        }
    }
    return in->left == 0;
}

static bool take_value(struct reader *in, struct buf *out)
{
    bool quoted = false;
    size_t kept = 0; /* blanks past this are dropped unless something follows them */
    uint8_t c;

    buf_truncate(out, 0);
    while (reader_peek(in) != '\n' && reader_byte(in, &c)) {
        if (!quoted && (c == '#' || c == ';')) {
            skip_line(in);
            break;
        }
        if (!quoted && isspace(c)) {
            buf_add(out, " ", out->len ? 1 : 0);
            continue;
        }
        if (c == '\0' || (c == '\\' && !take_escape(in, out)))
            return false;
        if (c == '"')
            quoted = !quoted;
        else if (c != '\\')
            buf_add_char(out, (char)c);
        kept = out->len;
    }
    buf_truncate(out, kept);
    return !quoted;
}

static bool take_setting(struct config_parser *parser)
{
    struct reader *in = &parser->in;

    if (!take_lower(in, NAME_BYTES, &parser->name))
        return false;
    reader_span(in, BLANKS);
    parser->has_value = reader_skip(in, "=");
    return parser->has_value ? take_value(in, &parser->value)
                             : in->left == 0 || reader_peek(in) == '\n';
}

static bool bad_line(struct reader whole, const struct config_parser *parser, struct err *err)
{
    size_t line = 1;

    for (uint8_t c; whole.left > parser->in.left && reader_byte(&whole, &c);)
        line += c == '\n';
    return err_set(err, ERR_MALFORMED, "repair the file; `git config --list` reads it the same way",
                   "line %zu is not git configuration", line);
}

bool gitconfig_parse(struct reader in, git_visit *visit, void *context, struct err *err)
{
    AUTO(config_parser) parser = {.in = in};

    reader_skip_bom(&parser.in);
    for (reader_span(&parser.in, BLANKS "\n"); parser.in.left;
         reader_span(&parser.in, BLANKS "\n")) {
        if (reader_skip(&parser.in, "#") || reader_skip(&parser.in, ";")) {
            skip_line(&parser.in);
            continue;
        }
        bool header = reader_skip(&parser.in, "[");
        if (!(header ? take_header(&parser) : take_setting(&parser)))
            return bad_line(in, &parser, err);
        const struct git_setting setting = {
            .section = buf_text(&parser.section),
            .subsection = parser.has_subsection ? buf_text(&parser.subsection) : NULL,
            .name = buf_text(&parser.name),
            .value = parser.has_value ? buf_text(&parser.value) : NULL,
        };
        if (!header && !visit(context, &setting, err))
            return false;
    }
    return true;
}
