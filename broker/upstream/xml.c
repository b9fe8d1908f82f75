#include "broker/upstream/xml.h"

#include "base/text.h"

#define SPACE " \t\r\n"
#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static const struct {
    const char *name;
    char character;
} entities[] = {{"&lt;", '<'}, {"&gt;", '>'}, {"&amp;", '&'}, {"&quot;", '"'}, {"&apos;", '\''}};

void xml_drop(struct xml *xml)
{
    buf_drop(&xml->path);
    buf_drop(&xml->text);
}

static bool take_attributes(struct reader *in)
{
    while (reader_span(in, SPACE).left) {
        struct reader name = reader_span(in, NAME_BYTES ":"), value;
        if (name.left == 0)
            break;
        if (!(reader_skip(in, "=\"") && reader_until(in, "\"", &value)) &&
            !(reader_skip(in, "='") && reader_until(in, "'", &value)))
            return false;
        if (memchr(value.at, '<', value.left) || memchr(value.at, '>', value.left) ||
            (reader_is(name, "encoding") && !reader_is_nocase(value, "UTF-8")))
            return false;
    }
    return true;
}

static bool take_prologue(struct reader *in)
{
    reader_skip_bom(in);
    return !reader_skip(in, "<?xml") || (take_attributes(in) && reader_skip(in, "?>"));
}

static bool take_reference(struct reader *in, uint32_t *character)
{
    uint64_t number;

    for (size_t i = 0; i < COUNT(entities); i++) {
        if (reader_skip(in, entities[i].name)) {
            *character = (uint32_t)entities[i].character;
            return true;
        }
    }
    if (!reader_skip(in, "&#") ||
        !reader_number(in, reader_skip(in, "x") ? 16 : 10, 0x10FFFF, &number))
        return false;
    *character = (uint32_t)number;
    return reader_skip(in, ";") && number && (number < 0xD800 || number > 0xDFFF);
}

/* A raw CR is refused: a conforming parser turns it into LF, and a simple one does not. */
static bool decode_text(struct reader in, struct buf *out)
{
    while (in.left) {
        uint32_t character = 0;
        bool ok = reader_peek(&in) == '&' ? take_reference(&in, &character)
                                          : utf8_take(&in, &character) && character != '\r';
        if (!ok || character == 0)
            return false;
        buf_add_utf8(out, character);
    }
    return true;
}

static enum xml_step close_element(struct xml *xml)
{
    struct reader name = reader_span(&xml->in, NAME_BYTES);
    const char *slash = strrchr(buf_text(&xml->path), '/');

    reader_span(&xml->in, SPACE);
    return slash && reader_is(name, slash + 1) && reader_skip(&xml->in, ">") ? XML_ELEMENT
                                                                             : XML_FAILED;
}

static enum xml_step next_element(struct xml *xml)
{
    struct reader text;

    for (bool just_opened = false; reader_until(&xml->in, "<", &text); just_opened = true) {
        bool closes = reader_skip(&xml->in, "/");
        if (closes && just_opened ? !decode_text(text, &xml->text) : reader_trim(text).left > 0)
            return XML_FAILED;
        if (closes)
            return close_element(xml);
        struct reader name = reader_span(&xml->in, NAME_BYTES);
        if (name.left == 0 || xml->path.len + name.left >= XML_PATH_MAX ||
            !take_attributes(&xml->in))
            return XML_FAILED;
        buf_add_char(&xml->path, '/');
        buf_add(&xml->path, name.at, name.left);
        if (reader_skip(&xml->in, "/>"))
            return XML_ELEMENT;
        if (!reader_skip(&xml->in, ">"))
            return XML_FAILED;
    }
    return XML_FAILED;
}

enum xml_step xml_next(struct xml *xml)
{
    if (!xml->started && !take_prologue(&xml->in))
        return XML_FAILED;
    xml->started = true;
    buf_truncate(&xml->text, 0);
    if (xml->yielded) {
        xml->yielded = false;
        buf_truncate(&xml->path, (size_t)(strrchr(xml->path.data, '/') - xml->path.data));
        if (xml->path.len == 0)
            return reader_trim(xml->in).left ? XML_FAILED : XML_DONE;
    }
    enum xml_step step = next_element(xml);
    xml->yielded = step == XML_ELEMENT;
    return step;
}

void buf_add_xml(struct buf *buf, const char *text)
{
    AUTO(buf) line = {0};
    uint32_t character;

    buf_add_printable(&line, text);
    for (struct reader in = buf_reader(&line); utf8_take(&in, &character);) {
        if (character == '<' || character == '>' || character == '&')
            buf_printf(buf, "&#%u;", character);
        else /* XML has no U+FFFE or U+FFFF */
            buf_add_utf8(buf, (character | 1) == 0xFFFF ? 0xFFFD : character);
    }
}
