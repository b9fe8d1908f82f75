/* Patterns are run as a set of positions that all advance together, so a match costs at most the
 * product of the two lengths and never backtracks. */
#include "broker/policy/core/pattern.h"

#include "broker/policy/core/letters.h"
#include "broker/policy/core/texts.h"

#include <ctype.h>
#include <sys/param.h>

struct positions {
    uint16_t at[PATTERN_MAX + 1];
    size_t count;
};

struct matcher {
    const char *pattern;
    unsigned flags;
    bool listed[PATTERN_MAX + 1]; /* which positions `next` holds */
    struct positions sets[2], *next;
};

/* `at` points into the pattern. */
static bool same_byte(const char *at, char c, unsigned flags)
{
    if (*at == c || (*at == '/' && c == SOFT_SLASH && (flags & MATCH_SOFT)))
        return true;
    /* In a Python package's file name, "-*" is the version, which only a hyphen starts. */
    if ((flags & MATCH_PYTHON) && *at && c && strchr("-_.", *at) && strchr("-_.", c))
        return !text_starts(at, "-*");
    return (flags & (MATCH_ANY_CASE | MATCH_PYTHON)) &&
           tolower((unsigned char)*at) == tolower((unsigned char)c);
}

static bool ends_segment(char c)
{
    return c == '\0' || c == '/';
}

/* How much of the pattern at `at` can match nothing. A star that is a whole segment cannot, since
 * servers read "a/" and "a//b" as "a" and "a/b". */
static size_t optional_len(const struct matcher *m, size_t at)
{
    const char *p = m->pattern + at;

    if (m->flags & MATCH_FLAT)
        return *p == '*' ? strspn(p, "*") : 0;
    if (p[0] == '/')
        return p[1] == '*' && p[2] == '*' && ends_segment(p[3]) ? 3 : 0;
    if (p[0] != '*' || (ends_segment(p[1]) && (at == 0 || p[-1] == '/')))
        return 0;
    return strspn(p, "*");
}

static void enter(struct matcher *m, size_t at)
{
    while (!m->listed[at]) {
        m->listed[at] = true;
        m->next->at[m->next->count++] = (uint16_t)at;
        at += optional_len(m, at);
    }
}

static void step(struct matcher *m, const struct positions *now, char c)
{
    for (size_t i = 0; i < now->count; i++)
        m->listed[now->at[i]] = false;
    for (size_t i = 0; i < now->count; i++) {
        size_t at = now->at[i];
        const char *p = m->pattern + at;

        if (*p != '*') {
            if (same_byte(p, c, m->flags))
                enter(m, at + 1);
        } else if (c != '/' || p[1] == '*' || (m->flags & MATCH_FLAT)) {
            enter(m, at);
            enter(m, at + strspn(p, "*"));
        }
    }
}

/* Starts at `start` of a pattern of `len` bytes, all before which has matched. */
static void begin(struct matcher *m, const char *pattern, size_t len, size_t start, unsigned flags)
{
    m->pattern = pattern;
    m->flags = flags;
    m->next = &m->sets[0];
    m->next->count = 0;
    memset(m->listed, 0, len + 1);
    enter(m, start);
    if (!(flags & MATCH_FLAT) && text_starts(pattern, "**/"))
        enter(m, 3);
}

static void feed(struct matcher *m, struct reader text)
{
    for (size_t i = 0; i < text.left && m->next->count; i++) {
        const struct positions *now = m->next;

        m->next = &m->sets[now == &m->sets[0]];
        m->next->count = 0;
        step(m, now, (char)text.at[i]);
    }
}

void pattern_fold(const char *pattern, char *out)
{
    if (!letters_fold(reader_of_text(pattern), out, PATTERN_MAX + 1))
        out[PATTERN_MAX - 2] = out[PATTERN_MAX - 1] = '*';
}

static bool matches_folded(const char *pattern, struct reader text, unsigned flags)
{
    char folded[PATTERN_MAX + 1];
    struct folded_letter letter;
    struct matcher m;

    pattern_fold(pattern, folded);
    size_t len = strlen(folded);
    begin(&m, folded, len, 0, flags);
    while (m.next->count && letters_take(&text, &letter))
        feed(&m, reader_of(letter.bytes, letter.len));
    return m.listed[len];
}

static bool matches_bytes(const char *pattern, const char *text, unsigned flags)
{
    size_t len = strnlen(pattern, PATTERN_MAX + 1), start = 0;
    struct matcher m;

    if (len > PATTERN_MAX)
        return false;
    /* Most rules differ from a request within their literal start. */
    for (; !(flags & MATCH_BELOW) && pattern[start] && pattern[start] != '*'; start++) {
        if (pattern[start] == '/' && pattern[start + 1] == '*')
            break;
        if (!same_byte(&pattern[start], text[start], flags))
            return false;
    }
    begin(&m, pattern, len, start, flags);
    feed(&m, reader_of_text(text + start));
    if (m.listed[len] || !(flags & MATCH_BELOW))
        return m.listed[len];
    feed(&m, reader_of_text("/"));
    return m.next->count > 0;
}

bool pattern_matches_as(const char *pattern, const char *text, unsigned flags)
{
    return matches_bytes(pattern, text, flags) ||
           ((flags & MATCH_ANY_CASE) && !(letters_are_ascii(pattern) && letters_are_ascii(text)) &&
            matches_folded(pattern, reader_of_text(text), flags));
}

bool pattern_matches(const char *pattern, const char *text)
{
    return pattern_matches_as(pattern, text, 0);
}

bool patterns_match(const json_t *patterns, const char *text, unsigned flags)
{
    for (size_t i = 0; i < json_array_size(patterns); i++)
        if (pattern_matches_as(string_at(patterns, i), text, flags))
            return true;
    return false;
}

bool patterns_may_meet(const char *one, const char *other)
{
    size_t len = MIN(strcspn(one, "*"), strcspn(other, "*"));

    if (!strchr(one, '*') && !strchr(other, '*'))
        return strcasecmp(one, other) == 0;
    /* Only what precedes a wildcard tells, and a final one may take the slash before it along. */
    return strncasecmp(one, other, len - (len && one[len - 1] == '/')) == 0;
}
