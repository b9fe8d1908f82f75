/* XML as Maven uses it: elements that hold either text or other elements. Attributes are left out.
 * An element with children becomes an object, which has for each name a list of those so named. */
#include "base/text.h"
#include "broker/sandbox/packages/syntax.h"

enum { XML_CHARACTER_MAX = 0x10FFFF };

static const char *const ENTITIES[][2] = {
    {"&lt;", "<"}, {"&gt;", ">"}, {"&amp;", "&"}, {"&quot;", "\""}, {"&apos;", "'"}};

static json_t *read_content(struct text_cursor *in);

/* Takes all from `open` through `close`, and appends what lies between. */
static bool take_between(struct text_cursor *in, const char *open, const char *close,
                         struct buf *out)
{
    const char *end = text_starts(in->at, open) ? strstr(in->at + strlen(open), close) : NULL;

    if (!end)
        return false;
    in->at += strlen(open);
    if (out)
        buf_add(out, in->at, (size_t)(end - in->at));
    in->at = end + strlen(close);
    return true;
}

static bool read_entity(struct text_cursor *in, struct buf *out)
{
    AUTO(buf) number = {0};
    uint64_t character;

    for (size_t i = 0; i < COUNT(ENTITIES); i++) {
        if (cursor_skip(in, ENTITIES[i][0])) {
            buf_add_text(out, ENTITIES[i][1]);
            return true;
        }
    }
    if (!take_between(in, "&#", ";", &number))
        return false;
    struct reader digits = reader_of_text(buf_text(&number));
    const unsigned base = reader_skip(&digits, "x") ? 16 : 10;
    if (!reader_number(&digits, base, XML_CHARACTER_MAX, &character) || digits.left || !character)
        return false;
    buf_add_utf8(out, (uint32_t)character);
    return true;
}

/* After its "<". */
static bool read_element(struct text_cursor *in, json_t *siblings)
{
    AUTO_FREE char *name = xstrndup(in->at, strcspn(in->at, " \t\n/<>!?&\"'"));

    if (!*name)
        return cursor_fail(in, "a declaration or a tag that chit does not read");
    while (*in->at && *in->at != '>')
        if (!take_between(in, "\"", "\"", NULL) && !take_between(in, "'", "'", NULL))
            in->at++;
    const bool is_empty = in->at[-1] == '/';
    if (!cursor_skip(in, ">"))
        return cursor_fail(in, "a tag that is not closed");
    json_auto_t *content = is_empty ? json_string("") : cursor_nest(in, read_content);
    if (!content)
        return false;
    if (!is_empty) {
        const bool matches = cursor_skip(in, "</") && cursor_skip(in, name);
        in->at += strspn(in->at, " \t\n");
        if (!matches || !cursor_skip(in, ">"))
            return cursor_fail(in, "an element that is not closed");
    }
    if (!json_object_get(siblings, name))
        json_object_set_new(siblings, name, json_array());
    json_array_append(json_object_get(siblings, name), content);
    return true;
}

static json_t *read_content(struct text_cursor *in)
{
    json_auto_t *children = json_object();
    AUTO(buf) text = {0};

    while (*in->at && !text_starts(in->at, "</")) {
        if (take_between(in, "<!--", "-->", NULL) || take_between(in, "<?", "?>", NULL) ||
            take_between(in, "<![CDATA[", "]]>", &text))
            continue;
        if (cursor_skip(in, "<")) {
            if (!read_element(in, children))
                return NULL;
        } else if (*in->at != '&') {
            buf_add_char(&text, *in->at++);
        } else if (!read_entity(in, &text)) {
            return cursor_fail(in, "an unknown entity");
        }
    }
    if (json_object_size(children))
        return MOVE(children);
    return syntax_string(reader_trim(reader_of_text(buf_text(&text))));
}

static json_t *xml_read(struct text_cursor *in)
{
    json_auto_t *tree = read_content(in);

    return tree && *in->at ? cursor_fail(in, "the end of no element") : MOVE(tree);
}

static void write_text(const char *text, struct buf *out)
{
    for (; *text; text++) {
        size_t i = 0;

        while (i < COUNT(ENTITIES) && *ENTITIES[i][1] != *text)
            i++;
        if (i < COUNT(ENTITIES))
            buf_add_text(out, ENTITIES[i][0]);
        else
            buf_add_char(out, *text);
    }
}

static void xml_write(const json_t *tree, struct buf *out)
{
    JSON_EACH_MEMBER (name, elements, tree) {
        JSON_EACH (i, content, elements) {
            buf_printf(out, "<%s>", name);
            write_text(json_string_value(content) ?: "\n", out);
            xml_write(content, out);
            buf_printf(out, "</%s>\n", name);
        }
    }
}

const struct file_syntax xml_syntax = {"xml", xml_read, xml_write};
