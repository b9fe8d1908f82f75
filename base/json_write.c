/* Writes jansson's values. Every message and record passes here, and json_dump_callback spends most
 * of its time looking for cycles, which no value of ours has. */
#include "base/json.h"

#include <string.h>

enum { DEPTH_MAX = 2048, REAL_MAX = 64 };

static void add_escape(struct buf *buf, uint8_t byte)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = memchr(special, byte, sizeof special - 1);

    if (found)
        buf_add(buf, (char[]){'\\', letters[found - special]}, 2);
    else
        buf_printf(buf, "\\u%04X", byte);
}

static bool needs_escape(uint8_t byte)
{
    return byte < 0x20 || byte == '"' || byte == '\\';
}

/* `before` and `after` are punctuation, or 0. */
static void add_string(struct buf *buf, char before, const char *text, size_t len, char after)
{
    size_t plain = 0, at = 0;

    while (plain < len && !needs_escape((uint8_t)text[plain]))
        plain++;
    char *room = buf_reserve(buf, plain + 4);
    if (!room)
        return;
    if (before)
        room[at++] = before;
    room[at++] = '"';
    memcpy(room + at, text, plain);
    buf_grew(buf, at + plain);
    for (size_t i = plain; i < len; i++) {
        if (needs_escape((uint8_t)text[i]))
            add_escape(buf, (uint8_t)text[i]);
        else
            buf_add_char(buf, text[i]);
    }
    buf_add(buf, (char[]){'"', after}, after ? 2 : 1);
}

static void add_value(struct buf *buf, const json_t *value, unsigned depth);

static void add_object(struct buf *buf, json_t *object, unsigned depth)
{
    char before = '{';

    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        add_string(buf, before, json_object_iter_key(at), json_object_iter_key_len(at), ':');
        add_value(buf, json_object_iter_value(at), depth);
        before = ',';
    }
    buf_add_text(buf, before == '{' ? "{}" : "}");
}

static void add_array(struct buf *buf, const json_t *array, unsigned depth)
{
    size_t count = json_array_size(array);

    for (size_t i = 0; i < count; i++) {
        buf_add_char(buf, i ? ',' : '[');
        add_value(buf, json_array_get(array, i), depth);
    }
    buf_add_text(buf, count ? "]" : "[]");
}

static void add_value(struct buf *buf, const json_t *value, unsigned depth)
{
    char real[REAL_MAX];

    if (!value || depth > DEPTH_MAX)
        buf->failed = true;
    else if (json_is_string(value))
        add_string(buf, 0, json_string_value(value), json_string_length(value), 0);
    else if (json_is_integer(value))
        buf_add_integer(buf, json_integer_value(value));
    else if (json_is_object(value))
        add_object(buf, (json_t *)value, depth + 1);
    else if (json_is_array(value))
        add_array(buf, value, depth + 1);
    else if (json_is_real(value))
        buf_add(buf, real, json_dumpb(value, real, sizeof real, JSON_ENCODE_ANY));
    else if (json_is_null(value))
        buf_add_text(buf, "null");
    else
        buf_add_text(buf, json_is_true(value) ? "true" : "false");
}

void buf_add_json(struct buf *buf, const json_t *value)
{
    add_value(buf, value, 0);
}
