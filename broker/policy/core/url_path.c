#include "broker/policy/core/url_path.h"

#include "broker/policy/core/texts.h"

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

/* Where the REST APIs of GitLab and GitHub take a name that may hold slashes: after `start`, so
 * many segments, and `end`. */
static const struct {
    const char *start;
    unsigned segments;
    const char *end;
    enum slash_use use;
} slash_places[] = {
    {"/api/v4/projects/", 0, "", SLASH_IN_NAME},
    {"/api/v4/groups/", 0, "", SLASH_IN_NAME},
    {"/api/v4/projects/", 1, "repository/files/", SLASH_IN_NAME},
    {"/api/v4/projects/", 1, "repository/branches/", SLASH_IN_NAME},
    {"/api/v4/projects/", 1, "repository/tags/", SLASH_IN_NAME},
    {"/api/v4/projects/", 1, "repository/commits/", SLASH_IN_NAME},
    {"/api/v4/projects/", 1, "releases/", SLASH_IN_NAME},
    {"/repos/", 2, "contents/", SLASH_SEPARATES},
    {"/repos/", 2, "branches/", SLASH_SEPARATES},
    {"/repos/", 2, "commits/", SLASH_SEPARATES},
    {"/repos/", 2, "compare/", SLASH_SEPARATES},
    {"/repos/", 2, "git/ref/", SLASH_SEPARATES},
    {"/repos/", 2, "git/refs/", SLASH_SEPARATES},
    {"/repos/", 2, "releases/tags/", SLASH_SEPARATES},
};

/* Removes the last segments, each with the slash after it. */
static bool chop_segments(struct reader *path, unsigned count)
{
    for (; count; count--) {
        const uint8_t *slash = reader_chop(path, "/") ? memrchr(path->at, '/', path->left) : NULL;

        if (!slash)
            return false;
        *path = reader_of(path->at, (size_t)(slash - path->at) + 1);
    }
    return true;
}

enum slash_use path_slash_use(struct reader before)
{
    for (size_t i = 0; i < COUNT(slash_places); i++) {
        struct reader path = before;

        if (reader_chop(&path, slash_places[i].end) &&
            chop_segments(&path, slash_places[i].segments) &&
            reader_chop(&path, slash_places[i].start))
            return slash_places[i].use;
    }
    return SLASH_UNDEFINED;
}

/* Most segments have no escape, and need no look at the table. */
static enum slash_use slash_use_in(struct reader segment, const struct buf *before)
{
    return memchr(segment.at, '%', segment.left) ? path_slash_use(buf_reader(before))
                                                 : SLASH_UNDEFINED;
}

static bool starts_escape(struct reader rest)
{
    return reader_span(&rest, DIGITS "abcdefABCDEF").left >= 2;
}

static const char *byte_flaw(uint8_t byte, bool escaped, struct reader rest)
{
    if (byte < ' ' || byte == 0x7F)
        return "has a control character";
    if (byte == ';' || byte == '\\')
        return "has a semicolon or a backslash";
    if (byte == 0xC0 || byte == 0xC1)
        return "has an overlong UTF-8 character";
    if (!escaped)
        return strchr(" ?#", byte) ? "has a space, '?' or '#' that is not percent-encoded" : NULL;
    if (byte == '.')
        return "has an encoded dot";
    return byte == '%' && starts_escape(rest) ? "is percent-encoded twice" : NULL;
}

static const char *name_flaw(const struct buf *out, size_t start)
{
    struct reader name = reader_of(buf_text(out) + start, out->len - start);

    if (name.left == 0)
        return "has an empty segment";
    return reader_is(name, ".") || reader_is(name, "..") ? "has a dot segment" : NULL;
}

/* npm's registry reads @scope%2Fname as @scope/name, so that slash is decoded. In GitLab's
 * names it stays encoded, because there it does not end the segment. */
static const char *add_segment(struct reader segment, bool is_pattern, struct buf *out)
{
    enum slash_use use = slash_use_in(segment, out);
    bool npm_name = false, escaped;
    size_t first = out->len, start = first;
    uint8_t byte = 0;

    while (segment.left) {
        if (!path_take_decoded(&segment, &byte, &escaped))
            return "has a bad percent-escape";
        escaped &= byte != '.' || use != SLASH_IN_NAME;
        const char *flaw = byte_flaw(byte, escaped, segment);
        if (flaw)
            return flaw;
        if (byte == '/') {
            if (use == SLASH_UNDEFINED && !npm_name)
                return "has an encoded slash";
            if ((flaw = name_flaw(out, start)))
                return flaw;
            buf_add_text(out, use == SLASH_IN_NAME ? "%2F" : "/");
            start = out->len;
            npm_name = false;
        } else if (byte == '%' || (byte == '*' && (escaped || !is_pattern))) {
            buf_printf(out, "%%%02X", byte);
        } else {
            npm_name |= byte == '@' && out->len == first;
            buf_add_char(out, (char)byte);
        }
    }
    return name_flaw(out, start);
}

const char *path_canonical(const char *raw, bool is_pattern, struct buf *out)
{
    struct reader in = reader_of_text(raw), segment;

    if (!reader_skip(&in, "/"))
        return "does not start with '/'";
    while (reader_field(&in, '/', &segment)) {
        buf_add_char(out, '/');
        const char *flaw = add_segment(segment, is_pattern, out);
        if (flaw)
            return flaw;
    }
    if (text_ends(raw, "/"))
        buf_add_char(out, '/');
    return NULL;
}
