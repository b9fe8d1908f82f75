/* Yarn 1's settings: on each line a name and a value, either of which may be in quotes. */
#include "broker/sandbox/packages/syntax.h"

static json_t *read_token(struct text_cursor *in, const char *ends)
{
    if (*in->at == '"')
        return cursor_quoted(in);
    const struct reader word = reader_of(in->at, strcspn(in->at, ends));
    in->at += word.left;
    return syntax_word(word);
}

static json_t *yarnrc_read(struct text_cursor *in)
{
    json_auto_t *tree = json_object();

    for (cursor_skip_blank(in); *in->at; cursor_skip_blank(in)) {
        json_auto_t *key = read_token(in, " \t\n");

        if (!key)
            return NULL;
        /* Yarn reads a file with "name: value" as YAML. */
        struct reader name = reader_of_text(json_string_value(key) ?: "");
        if (!cursor_skip(in, ":"))
            reader_chop(&name, ":");
        AUTO_FREE char *bare = xstrndup((const char *)name.at, name.left);
        if (cursor_ends_line(in))
            return cursor_fail(in, "a name without a value");
        json_t *value = *in->at == '\'' ? cursor_quoted(in) : read_token(in, " \t\n");
        if (!value)
            return NULL;
        json_object_set_new(tree, bare, value);
        if (!cursor_ends_line(in))
            return cursor_fail(in, "more than a name and a value");
    }
    return MOVE(tree);
}

static void yarnrc_write(const json_t *tree, struct buf *out)
{
    JSON_EACH_MEMBER (key, value, tree) {
        syntax_add_name(out, key, "-.");
        buf_add_char(out, ' ');
        buf_add_json(out, value);
        buf_add_char(out, '\n');
    }
}

const struct file_syntax yarnrc_syntax = {"yarnrc", yarnrc_read, yarnrc_write};
