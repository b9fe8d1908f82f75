/* npm's kind of INI file: "key=value", and "key[]=value" for each item of a list. */
#include "base/text.h"
#include "broker/sandbox/packages/syntax.h"

/* npm reads a part as JSON if it is in quotes, and else up to a comment. */
static json_t *read_part(struct reader part)
{
    AUTO(buf) text = {0};
    json_t *parsed = NULL;

    part = reader_trim(part);
    const int quote = reader_peek(&part);
    if (part.left > 1 && (quote == '"' || quote == '\'') && part.at[part.left - 1] == quote) {
        if (quote == '"' &&
            (parsed = json_loadb((const char *)part.at, part.left, JSON_DECODE_ANY, NULL)))
            return parsed;
        return syntax_string(reader_of(part.at + 1, part.left - 2));
    }
    for (uint8_t c; reader_byte(&part, &c) && c != ';' && c != '#';) {
        const int next = reader_peek(&part);

        if (c == '\\' && next > 0 && strchr(";#\\", next) && !reader_byte(&part, &c))
            break;
        buf_add_char(&text, (char)c);
    }
    return syntax_string(reader_trim(reader_of_text(buf_text(&text))));
}

static void add_setting(json_t *section, struct reader line)
{
    struct reader written = line;
    const bool has_value = reader_until(&line, "=", &written);
    json_auto_t *name = read_part(written);
    struct reader key = reader_of_text(json_string_value(name));
    const bool is_item = reader_chop(&key, "[]");
    AUTO_FREE char *bare = xstrndup((const char *)key.at, key.left);
    json_t *value = has_value ? read_part(line) : json_true();

    if (is_item && !json_is_array(json_object_get(section, bare)))
        json_object_set_new(section, bare, json_array());
    if (json_is_array(json_object_get(section, bare)))
        json_array_append_new(json_object_get(section, bare), value);
    else
        json_object_set_new(section, bare, value);
}

/* What stands under a [section] has no effect in npm, so it is left out. */
static json_t *npmrc_read(struct text_cursor *in)
{
    json_t *tree = json_object();

    for (cursor_skip_blank(in); *in->at; cursor_skip_blank(in)) {
        const struct reader line = reader_trim(cursor_line(in));

        if (*line.at == '[' && line.at[line.left - 1] == ']')
            break;
        if (*line.at != ';')
            add_setting(tree, line);
    }
    return tree;
}

static void write_setting(const char *key, const char *mark, const json_t *value, struct buf *out)
{
    static const char plain[] = "@:/._-*~^,+%${} ";

    syntax_add_name(out, key, plain);
    buf_printf(out, "%s=", mark);
    if (json_string_length(value))
        syntax_add_name(out, json_string_value(value), plain);
    else
        syntax_add_bare(out, value);
    buf_add_char(out, '\n');
}

static void npmrc_write(const json_t *tree, struct buf *out)
{
    JSON_EACH_MEMBER (key, value, tree) {
        JSON_EACH (i, item, value)
            write_setting(key, "[]", item, out);
        if (!json_is_array(value))
            write_setting(key, "", value, out);
    }
}

const struct file_syntax npmrc_syntax = {"npmrc", npmrc_read, npmrc_write};
