#include "broker/gateway/http/gate_path.h"

#include "base/text.h"
#include "broker/policy/core/url_path.h"

#include <ctype.h>

static bool ambiguous(struct err *err, const char *what)
{
    return err_set(err, ERR_MALFORMED, "send the path in its plain form",
                   "the path has %s, which servers read in different ways", what);
}

static bool take_escape(struct reader *in, uint8_t *byte)
{
    struct reader digits;
    uint64_t value;

    if (!reader_take(in, 2, &digits) || !reader_number(&digits, 16, UINT8_MAX, &value) ||
        digits.left)
        return false;
    *byte = (uint8_t)value;
    return true;
}

/* What would change the structure of a path for a server that decodes before it splits. */
static const char *structural(uint8_t byte)
{
    if (byte < ' ' || byte == 0x7F)
        return "an encoded control character";
    if (byte == '.')
        return "an encoded dot";
    if (byte == '/' || byte == '\\')
        return "an encoded slash";
    return byte == ';' ? "an encoded ';'" : NULL;
}

/* Copies one escape, whose '%' has been taken. One that is needless is decoded. */
static bool settle_escape(struct reader *in, enum slash_use use, struct buf *out, struct err *err)
{
    const uint8_t *digits = in->at;
    uint8_t byte, inner;

    if (!take_escape(in, &byte))
        return ambiguous(err, "a bad percent escape");
    bool defined = byte == '/' ? use != SLASH_UNDEFINED : byte == '.' && use == SLASH_IN_NAME;
    if (structural(byte) && !defined)
        return ambiguous(err, structural(byte));
    struct reader rest = *in;
    if (byte == '%' && take_escape(&rest, &inner) && structural(inner))
        return ambiguous(err, "a doubly encoded character");
    if (isalnum(byte) || byte == '-' || byte == '_' || byte == '~') {
        buf_add_char(out, (char)byte);
    } else {
        buf_add_char(out, '%');
        buf_add(out, digits, 2);
    }
    return true;
}

/* Also between the slashes that a segment may hold in encoded form. */
static bool check_parts(struct reader segment, struct err *err)
{
    AUTO(buf) decoded = {0};
    struct reader part;

    if (memchr(segment.at, '%', segment.left) && buf_add_unpercent(&decoded, segment))
        segment = buf_reader(&decoded);
    if (segment.left == 0 || reader_chop(&segment, "/"))
        return ambiguous(err, "an empty segment");
    while (reader_field(&segment, '/', &part)) {
        if (part.left == 0)
            return ambiguous(err, "an empty segment");
        if (reader_is(part, ".") || reader_is(part, ".."))
            return ambiguous(err, "a dot segment");
    }
    return true;
}

/* npm writes a scoped name as one segment, wherever it stands. */
static enum slash_use slash_use_in(struct reader segment, const struct buf *before)
{
    if (!memchr(segment.at, '%', segment.left))
        return SLASH_UNDEFINED;
    enum slash_use use = path_slash_use(buf_reader(before));
    bool npm_name = reader_skip(&segment, "@") || reader_skip(&segment, "%40");
    return use == SLASH_UNDEFINED && npm_name ? SLASH_SEPARATES : use;
}

static bool settle_segment(struct reader segment, struct buf *out, struct err *err)
{
    enum slash_use use = slash_use_in(segment, out);
    uint8_t byte;

    if (!check_parts(segment, err))
        return false;
    while (reader_byte(&segment, &byte)) {
        if (byte == ';' || byte == '\\')
            return ambiguous(err, byte == ';' ? "a ';'" : "a backslash");
        if (byte != '%')
            buf_add_char(out, (char)byte);
        else if (!settle_escape(&segment, use, out, err))
            return false;
    }
    return true;
}

bool gate_settle_path(struct buf *path, struct err *err)
{
    struct reader in = buf_reader(path), segment;
    AUTO(buf) out = {0};

    (void)buf_reserve(&out, path->len);
    reader_skip(&in, "/");
    while (reader_field(&in, '/', &segment)) {
        buf_add_char(&out, '/');
        if (!settle_segment(segment, &out, err))
            return false;
    }
    if (path->data[path->len - 1] == '/')
        buf_add_char(&out, '/');
    buf_truncate(path, 0);
    buf_add(path, out.data, out.len);
    return true;
}
