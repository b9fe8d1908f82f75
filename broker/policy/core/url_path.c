#include "broker/policy/core/url_path.h"

#include "broker/policy/core/implied_slash.h"
#include "broker/policy/core/texts.h"

const char *const path_char_names[] = {"%2F", ";", "%25", NULL};

bool path_take_decoded(struct reader *in, uint8_t *out, bool *escaped)
{
    struct reader rest, digits;
    uint64_t value;

    *escaped = false;
    if (!reader_byte(in, out) || *out != '%')
        return true;
    rest = *in;
    if (!reader_take(&rest, 2, &digits) || !reader_number(&digits, 16, UINT8_MAX, &value) ||
        digits.left)
        return false;
    *in = rest;
    *out = (uint8_t)value;
    *escaped = true;
    return true;
}

static bool starts_escape(struct reader rest)
{
    return reader_span(&rest, DIGITS "abcdefABCDEF").left >= 2;
}

/* No rule opens these. */
static const char *byte_flaw(uint8_t byte, bool escaped)
{
    if (byte < ' ' || byte == 0x7F)
        return "has a control character";
    if (byte == '\\')
        return "has a backslash";
    if (byte == 0xC0 || byte == 0xC1)
        return "has an overlong UTF-8 character";
    return !escaped && strchr(" ?#", byte) ? "has a space, '?' or '#' that is not percent-encoded"
                                           : NULL;
}

static void add_byte(uint8_t byte, bool is_wildcard, struct buf *out)
{
    if (byte == '%' || byte == '/' || (byte == '*' && !is_wildcard))
        buf_printf(out, "%%%02X", byte);
    else
        buf_add_char(out, (char)byte);
}

static bool is_encoded_twice(const char *canonical)
{
    struct reader in = reader_of_text(canonical), before;

    while (reader_until(&in, "%25", &before))
        if (starts_escape(in))
            return true;
    return false;
}

const char *path_decode_again(const char *canonical, struct buf *out)
{
    struct reader in = reader_of_text(canonical), before, digits;
    uint64_t byte;

    while (reader_until(&in, "%25", &before)) {
        buf_add(out, before.at, before.left);
        if (!starts_escape(in) || !reader_take(&in, 2, &digits) ||
            !reader_number(&digits, 16, UINT8_MAX, &byte))
            byte = '%';
        if (byte_flaw((uint8_t)byte, true))
            return byte_flaw((uint8_t)byte, true);
        add_byte((uint8_t)byte, false, out);
    }
    buf_add(out, in.at, in.left);
    return NULL;
}

void path_drop_parameters(const char *canonical, struct buf *out)
{
    for (const char *at = canonical; *at; at += strcspn(at, "/")) {
        size_t len = strcspn(at, ";");

        buf_add(out, at, len);
        at += len;
    }
}

/* A server may split the segment at each %2F, and end each part at a ';'. */
static const char *segment_flaw(struct reader segment, bool may_have_empty_parts)
{
    bool named = false, in_parameter = false;

    for (bool more = true; more;) {
        struct reader part, name;

        more = reader_until(&segment, "%2F", &part);
        if (!more)
            part = segment;
        bool has_parameter = reader_until(&part, ";", &name);
        if (!has_parameter)
            name = part;
        if (reader_is(name, ".") || reader_is(name, ".."))
            return "has a dot segment";
        if (name.left == 0 && !may_have_empty_parts)
            return "has an empty segment";
        named |= name.left && !in_parameter;
        in_parameter |= has_parameter;
    }
    return named ? NULL : "has an empty segment";
}

/* Decoding never takes a dot segment away, so the last decoding shows those of all the others. */
static const char *structure_flaw(const char *canonical, unsigned chars)
{
    AUTO(buf) path = {0};
    struct reader segment;
    const char *flaw = NULL;

    buf_add_text(&path, canonical);
    for (unsigned round = 0; !flaw && is_encoded_twice(buf_text(&path)); round++) {
        AUTO_FREE char *before = buf_take(&path);

        if (!(chars & PATH_PERCENT))
            return "has a doubly encoded character";
        flaw = round < PATH_REDECODES_MAX ? path_decode_again(before, &path)
                                          : "is percent-encoded too many times";
    }
    struct reader in = buf_reader(&path);
    reader_skip(&in, "/");
    while (!flaw && reader_field(&in, '/', &segment))
        flaw = segment_flaw(segment, chars & PATH_SLASH);
    return flaw;
}

static enum slash_use slash_use_in(struct reader segment, unsigned chars, const struct buf *before)
{
    uint8_t initial = 0;
    bool escaped;

    if (chars & PATH_SLASH)
        return SLASH_IN_NAME;
    /* Most segments have no escape, and need no look at the list. */
    if (!(chars & PATH_IMPLIED) || !memchr(segment.at, '%', segment.left))
        return SLASH_UNDEFINED;
    (void)path_take_decoded(&segment, &initial, &escaped);
    return implied_slash_use(buf_reader(before), initial);
}

static const char *add_segment(struct reader segment, bool is_pattern, unsigned chars,
                               struct buf *out)
{
    enum slash_use use = slash_use_in(segment, chars, out);
    uint8_t byte = 0;
    bool escaped;

    while (segment.left) {
        if (!path_take_decoded(&segment, &byte, &escaped))
            return "has a bad percent-escape";
        if (byte_flaw(byte, escaped))
            return byte_flaw(byte, escaped);
        if (byte == ';' && !(chars & PATH_SEMICOLON))
            return "has a ';'";
        if (byte == '.' && escaped && use != SLASH_IN_NAME)
            return "has an encoded dot";
        if (byte != '/' || use == SLASH_IN_NAME) {
            add_byte(byte, is_pattern && !escaped, out);
            continue;
        }
        if (use == SLASH_UNDEFINED)
            return "has an encoded slash";
        if (segment.left == 0)
            return "has an empty segment";
        buf_add_char(out, '/');
        use = use == SLASH_FIRST ? SLASH_UNDEFINED : use;
    }
    return NULL;
}

const char *path_canonical(const char *raw, bool is_pattern, unsigned chars, struct buf *out)
{
    struct reader in = reader_of_text(raw), segment;

    if (!reader_skip(&in, "/"))
        return "does not start with '/'";
    while (reader_field(&in, '/', &segment)) {
        buf_add_char(out, '/');
        const char *flaw = add_segment(segment, is_pattern, chars, out);
        if (flaw)
            return flaw;
    }
    if (text_ends(raw, "/"))
        buf_add_char(out, '/');
    return structure_flaw(buf_text(out), chars);
}

unsigned path_chars_in(const char *raw, const char *canonical)
{
    return (strstr(canonical, "%2F") || strcasestr(raw, "%2E") ? PATH_SLASH : 0U) |
           (strchr(canonical, ';') ? PATH_SEMICOLON : 0U) |
           (is_encoded_twice(canonical) ? PATH_PERCENT : 0U);
}
