/* One YAML document, without anchors, tags, or values that are folded over lines without a mark. */
#include "base/text.h"
#include "broker/sandbox/packages/syntax.h"

static json_t *read_block(struct text_cursor *in);

static size_t column_of(const struct text_cursor *in)
{
    const char *line = memrchr(in->start, '\n', (size_t)(in->at - in->start));

    return (size_t)(in->at - (line ? line + 1 : in->start));
}

/* Whether `mark` stands here with white space or the end after it. */
static bool is_mark(const char *at, char mark)
{
    return *at == mark && strchr(" \t\n", at[1]);
}

static struct reader read_plain(struct text_cursor *in, const char *ends)
{
    const char *start = in->at;

    while (!strchr(ends, *in->at) && !is_mark(in->at, ':') && !text_starts(in->at, " #"))
        in->at++;
    return reader_trim(reader_of(start, (size_t)(in->at - start)));
}

static json_t *read_quoted(struct text_cursor *in)
{
    const bool single = *in->at == '\'';
    AUTO(buf) text = {0};

    do {
        json_auto_t *part = cursor_quoted(in);
        if (!part)
            return NULL;
        buf_printf(&text, "%s%s", json_string_value(part), single && *in->at == '\'' ? "'" : "");
    } while (single && *in->at == '\'');
    return syntax_string(reader_of_text(buf_text(&text)));
}

static json_t *read_string(struct text_cursor *in, const char *ends)
{
    if (*in->at == '"' || *in->at == '\'')
        return read_quoted(in);
    if (strchr("&*!?|>%[{", *in->at))
        return cursor_fail(in, "an anchor, a tag or another form of YAML that chit does not read");
    return syntax_string(read_plain(in, ends));
}

static json_t *read_scalar(struct text_cursor *in, const char *ends)
{
    const bool is_quoted = *in->at == '"' || *in->at == '\'';
    json_auto_t *string = read_string(in, ends);

    if (!string || is_quoted)
        return MOVE(string);
    const char *word = json_string_value(string);
    if (TEXT_IN(word, "True", "TRUE", "yes", "False", "FALSE", "no"))
        return json_boolean(strchr("Ty", *word));
    return TEXT_IN(word, "", "~", "null") ? json_null() : syntax_word(reader_of_text(word));
}

/* Takes a key and its colon. */
static json_t *read_name(struct text_cursor *in, const char *ends)
{
    json_auto_t *key = read_string(in, ends);

    cursor_skip_spaces(in);
    return !key || cursor_skip(in, ":") ? MOVE(key) : cursor_fail(in, "no colon after its name");
}

static json_t *read_flow(struct text_cursor *in)
{
    static const char ends[] = ",]}\n";

    cursor_skip_blank(in);
    if (!cursor_skip(in, "[") && !cursor_skip(in, "{"))
        return read_scalar(in, ends);
    const char *end = in->at[-1] == '[' ? "]" : "}";
    json_auto_t *all = *end == ']' ? json_array() : json_object();
    for (cursor_skip_blank(in); !cursor_skip(in, end); cursor_skip_blank(in)) {
        json_auto_t *key = json_is_object(all) ? read_name(in, ends) : NULL;
        json_auto_t *value = key || json_is_array(all) ? cursor_nest(in, read_flow) : NULL;

        if (!value)
            return NULL;
        if (key)
            json_object_set(all, json_string_value(key), value);
        else
            json_array_append(all, value);
        cursor_skip_blank(in);
        if (!cursor_skip(in, ",") && *in->at != *end)
            return cursor_fail(in, "no comma between two values");
    }
    return MOVE(all);
}

/* After "|" or ">": the lines that are indented beyond `column`. */
static json_t *read_lines(struct text_cursor *in, size_t column)
{
    const char joint = *in->at == '|' ? '\n' : ' ';
    AUTO(buf) text = {0};

    cursor_line(in);
    for (in->at += strspn(in->at, " \n"); *in->at && column_of(in) > column;
         in->at += strspn(in->at, " \n")) {
        const struct reader line = cursor_line(in);
        buf_add(&text, line.at, line.left);
        buf_add_char(&text, joint);
    }
    return syntax_string(reader_trim(reader_of_text(buf_text(&text))));
}

static json_t *read_inline(struct text_cursor *in)
{
    json_auto_t *value = *in->at == '[' || *in->at == '{' ? read_flow(in) : read_scalar(in, "\n");

    return !value || cursor_ends_line(in) ? MOVE(value)
                                          : cursor_fail(in, "something after its value");
}

/* What follows the dash or the name that stands at `column`. */
static json_t *read_member(struct text_cursor *in, size_t column, bool has_name)
{
    const bool on_next_line = cursor_ends_line(in);

    if (*in->at == '|' || *in->at == '>')
        return read_lines(in, column);
    if (has_name && !on_next_line)
        return read_inline(in);
    cursor_skip_blank(in);
    /* A list may be indented as far as its name. */
    const size_t least = has_name && is_mark(in->at, '-') ? column : column + 1;
    return *in->at && column_of(in) >= least ? cursor_nest(in, read_block) : json_null();
}

static bool starts_with_name(struct text_cursor in)
{
    in.err = IGNORE_ERR;
    json_auto_t *name = read_name(&in, "\n");
    return name != NULL;
}

static json_t *read_block(struct text_cursor *in)
{
    const size_t column = column_of(in);
    const bool is_list = is_mark(in->at, '-');

    if (!is_list && !starts_with_name(*in))
        return read_inline(in);
    json_auto_t *all = is_list ? json_array() : json_object();
    while (*in->at && column_of(in) == column && is_mark(in->at, '-') == is_list &&
           !text_starts(in->at, "...")) {
        json_auto_t *key = is_list && cursor_skip(in, "-") ? NULL : read_name(in, "\n");
        json_auto_t *value = key || is_list ? read_member(in, column, !is_list) : NULL;

        if (!value)
            return NULL;
        if (key)
            json_object_set(all, json_string_value(key), value);
        else
            json_array_append(all, value);
        cursor_skip_blank(in);
    }
    return MOVE(all);
}

static json_t *yaml_read(struct text_cursor *in)
{
    cursor_skip_blank(in);
    cursor_skip(in, "---");
    cursor_skip_blank(in);
    json_auto_t *tree = *in->at ? read_block(in) : json_object();
    if (!tree)
        return NULL;
    cursor_skip_blank(in);
    cursor_skip(in, "...");
    cursor_skip_blank(in);
    return *in->at ? cursor_fail(in, "an unexpected indentation") : MOVE(tree);
}

/* In the plainest style, since RubyGems and Bundler read only that. */
static void write_mapping(const json_t *mapping, int indent, struct buf *out)
{
    JSON_EACH_MEMBER (key, value, mapping) {
        buf_printf(out, "%*s", indent, "");
        syntax_add_name(out, key, "_-./:");
        buf_add_char(out, ':');
        if (!json_object_size(value) && !json_array_size(value)) {
            buf_add_char(out, ' ');
            buf_add_json(out, value);
        }
        buf_add_char(out, '\n');
        write_mapping(value, indent + 2, out);
        JSON_EACH (i, item, value) {
            buf_printf(out, "%*s- ", indent, "");
            buf_add_json(out, item);
            buf_add_char(out, '\n');
        }
    }
}

static void yaml_write(const json_t *tree, struct buf *out)
{
    buf_add_text(out, json_object_size(tree) ? "---\n" : "{}\n");
    write_mapping(tree, 0, out);
}

const struct file_syntax yaml_syntax = {"yaml", yaml_read, yaml_write};
