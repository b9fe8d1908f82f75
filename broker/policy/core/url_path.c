/* URL paths. An allow rule is held against the one exact reading of a path, and a deny rule
 * against every lenient one (path_fold.c), so that no spelling gains anything. */
#include "broker/policy/core/model.h"

#include <string.h>

#define HEX DIGITS "abcdef"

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

static bool ends_with(const char *text, const char *suffix)
{
    struct reader in = reader_of_text(text);

    return reader_chop(&in, suffix);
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

/* Each with the slash after it. */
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
    return memchr(segment.at, '%', segment.left)
               ? path_slash_use(reader_of(before->data, before->len))
               : SLASH_UNDEFINED;
}

static bool starts_escape(struct reader rest)
{
    return reader_span(&rest, HEX "ABCDEF").left >= 2;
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
    if (ends_with(raw, "/"))
        buf_add_char(out, '/');
    return NULL;
}

/* What the dumb protocol reads below objects/. */
static bool is_object_file(struct reader in)
{
    if (reader_skip(&in, "pack/"))
        return reader_chop(&in, ".pack") || reader_chop(&in, ".idx");
    if (reader_skip(&in, "info/"))
        return true;
    if (reader_span(&in, HEX).left != 2 || !reader_skip(&in, "/"))
        return false;
    size_t digits = reader_span(&in, HEX).left;
    return in.left == 0 && (digits == 38 || digits == 62);
}

/* Many APIs end a path in HEAD, so it is git's only where a repository's would be. */
static bool is_head_file(const char *path)
{
    size_t depth = 0;

    for (const char *at = path; *at; at++)
        depth += *at == '/';
    return depth <= 3 && ends_with(path, "/HEAD");
}

static bool is_git_endpoint(const struct action *action)
{
    static const char *const endings[] = {
        "/info/refs", "/git-upload-pack", "/git-receive-pack", "/git-upload-archive",
        "/info/lfs",  ".git/head",        ".git/packed-refs",
    };
    const char *folded = buf_text(&action->folded[FOLD_DECODE_SLASHES]);
    struct reader in = reader_of_text(folded), before;

    for (size_t i = 0; i < COUNT(endings); i++)
        if (ends_with(folded, endings[i]))
            return true;
    while (reader_until(&in, "/objects", &before)) {
        struct reader rest = in;

        if (reader_skip(&rest, "/") && is_object_file(rest))
            return true;
    }
    return strstr(folded, "/info/lfs/") || strstr(folded, "/gitlab-lfs/") ||
           is_head_file(buf_text(&action->path));
}

bool path_is_git(const struct action *action)
{
    return is_git_endpoint(action) || (action->destination && is_git_endpoint(action->destination));
}

bool path_parse_rule(const struct binding *binding, const json_t *written, struct rule *rule,
                     struct err *err)
{
    AUTO(buf) text = {0};
    AUTO(buf) canonical = {0};
    AUTO(buf) folded = {0};
    char bounded[PATTERN_MAX + 1];

    if (!field_text(binding, written, "path", SLOT_PATH, &text, err))
        return false;
    const char *flaw = path_canonical(buf_text(&text), true, &canonical);
    if (!buf_check(&canonical, err))
        return false;
    if (flaw)
        return field_fail(binding, "path", err,
                          "write a plain path such as /api/v1/things/**; a query goes in \"query\"",
                          "%s", flaw);
    path_fold(buf_text(&text), FOLD_KEEP_SLASHES, &folded);
    pattern_fold(buf_text(&folded), bounded);
    if (folded.failed || !(rule->folded = strdup(bounded)))
        return err_no_memory(err);
    if (!put_buf(rule->normal, "path", &canonical, err))
        return false;
    rule->subject = json_get_string(rule->normal, "path");
    return true;
}
