/* Lines of NAME=VALUE, with no quoting, as `go env -w` writes them. Other lines have no effect. */
#include "broker/sandbox/packages/syntax.h"

static json_t *env_read(struct text_cursor *in)
{
    json_t *tree = json_object();

    for (cursor_skip_blank(in); *in->at; cursor_skip_blank(in)) {
        struct reader line = cursor_line(in), name;

        if (!reader_until(&line, "=", &name))
            continue;
        AUTO_FREE char *key = xstrndup((const char *)name.at, name.left);
        json_object_set_new(tree, key, syntax_string(line));
    }
    return tree;
}

static void env_write(const json_t *tree, struct buf *out)
{
    JSON_EACH_MEMBER (key, value, tree)
        buf_printf(out, "%s=%s\n", key, json_string_value(value));
}

const struct file_syntax env_syntax = {"env", env_read, env_write};
