/* Python's kind of INI file: sections, "=" or ":", and values that go on in indented lines. */
#include "base/text.h"
#include "broker/sandbox/packages/syntax.h"

#include <ctype.h>

static size_t indent_of(const struct text_cursor *in)
{
    const char *line = in->at;

    while (line > in->start && line[-1] != '\n')
        line--;
    return (size_t)(in->at - line);
}

static void skip_comments(struct text_cursor *in)
{
    for (cursor_skip_blank(in); *in->at == ';'; cursor_skip_blank(in))
        cursor_line(in);
}

static bool read_option(struct text_cursor *in, json_t *section)
{
    const size_t indent = indent_of(in), len = strcspn(in->at, "=:\n");
    const struct reader name = reader_trim(reader_of(in->at, len));
    AUTO_FREE char *key = xstrndup((const char *)name.at, name.left);
    AUTO(buf) value = {0};

    if (!section || (in->at[len] != '=' && in->at[len] != ':'))
        return false;
    in->at += len + 1;
    for (char *c = key; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    do {
        const struct reader line = reader_trim(cursor_line(in));
        buf_printf(&value, "%.*s\n", (int)line.left, (const char *)line.at);
        skip_comments(in);
    } while (*in->at && indent_of(in) > indent);
    json_object_set_new(section, key, syntax_string(reader_trim(buf_reader(&value))));
    return true;
}

static json_t *ini_read(struct text_cursor *in)
{
    json_auto_t *tree = json_object();
    json_t *section = NULL;

    for (skip_comments(in); *in->at; skip_comments(in)) {
        if (!cursor_skip(in, "[")) {
            if (!read_option(in, section))
                return cursor_fail(in, "neither a [section] nor a setting in one");
            continue;
        }
        AUTO_FREE char *name = xstrndup(in->at, strcspn(in->at, "]\n"));
        cursor_line(in);
        if (!json_object_get(tree, name))
            json_object_set_new(tree, name, json_object());
        section = json_object_get(tree, name);
    }
    return MOVE(tree);
}

static void ini_write(const json_t *tree, struct buf *out)
{
    JSON_EACH_MEMBER (name, section, tree) {
        buf_printf(out, "[%s]\n", name);
        JSON_EACH_MEMBER (key, value, section) {
            buf_printf(out, "%s = ", key);
            for (const char *c = json_string_value(value); *c; c++) {
                buf_add_char(out, *c);
                buf_add_text(out, *c == '\n' ? "    " : "");
            }
            buf_add_char(out, '\n');
        }
    }
}

const struct file_syntax ini_syntax = {"ini", ini_read, ini_write};
