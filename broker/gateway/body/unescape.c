#include "broker/gateway/body/unescape.h"

#include <ctype.h>
#include <endian.h>
#include <sys/param.h>

enum { LANES = 16, ENTITY_MAX = 12 }; /* without its & */

typedef char lanes __attribute__((vector_size(LANES), aligned(1), may_alias));

/* HTML's names for ASCII characters, the usual ones first. */
static const struct {
    const char *name;
    char character;
} entities[] = {
    {"amp", '&'},    {"quot", '"'},   {"lt", '<'},     {"gt", '>'},     {"apos", '\''},
    {"plus", '+'},   {"sol", '/'},    {"equals", '='}, {"excl", '!'},   {"num", '#'},
    {"dollar", '$'}, {"percnt", '%'}, {"lpar", '('},   {"rpar", ')'},   {"ast", '*'},
    {"comma", ','},  {"period", '.'}, {"colon", ':'},  {"semi", ';'},   {"quest", '?'},
    {"commat", '@'}, {"lbrack", '['}, {"lsqb", '['},   {"bsol", '\\'},  {"rbrack", ']'},
    {"rsqb", ']'},   {"Hat", '^'},    {"lowbar", '_'}, {"grave", '`'},  {"lbrace", '{'},
    {"lcub", '{'},   {"vert", '|'},   {"verbar", '|'}, {"rbrace", '}'}, {"rcub", '}'},
};

void unescaped_drop(struct unescaped *layer)
{
    buf_drop(&layer->text);
    free(layer->escapes.at);
    *layer = (struct unescaped){0};
}

/* These read what follows an escape's first character. They return how many bytes that took, or 0.
 * Some replies are full of escapes, so they do without the reader's calls. */
static size_t read_number(struct reader in, size_t start, size_t end, unsigned base, unsigned *out)
{
    if (end > in.left || start >= end)
        return 0;
    *out = 0;
    for (size_t i = start; i < end; i++) {
        unsigned digit = in.at[i] - (unsigned)'0', letter = (in.at[i] | 0x20U) - 'a';

        if (digit > 9)
            digit = letter < 6 ? letter + 10 : base;
        *out = *out * base + digit;
        if (digit >= base || *out > '~')
            return 0;
    }
    return end;
}

static size_t read_backslashed(struct reader in, unsigned *out)
{
    if (in.left == 0)
        return 0;
    *out = in.at[0];
    if (*out == 'u' || *out == 'x')
        return read_number(in, 1, *out == 'u' ? 5 : 3, 16, out);
    return *out <= '~' && !isalnum(in.at[0]);
}

static size_t read_entity(struct reader in, unsigned *out)
{
    const uint8_t *semicolon = memchr(in.at, ';', MIN(in.left, ENTITY_MAX));
    size_t len = semicolon ? (size_t)(semicolon - in.at) : 0;

    if (len < 2)
        return 0;
    if (in.at[0] == '#') {
        bool hex = (in.at[1] | 0x20) == 'x';
        return read_number(in, 1 + hex, len, hex ? 16 : 10, out) ? len + 1 : 0;
    }
    for (size_t i = 0; i < COUNT(entities); i++) {
        *out = (uint8_t)entities[i].character;
        if (reader_is(reader_of(in.at, len), entities[i].name))
            return len + 1;
    }
    return 0;
}

static size_t read_escape(enum escape_kind kind, struct reader in, unsigned *out)
{
    size_t len = kind == ESCAPE_BACKSLASH ? read_backslashed(in, out)
                 : kind == ESCAPE_PERCENT ? read_number(in, 0, 2, 16, out)
                                          : read_entity(in, out);

    return len && *out >= ' ' ? len : 0;
}

static unsigned kind_of(uint8_t byte)
{
    return (byte == '\\') * ESCAPE_BACKSLASH | (byte == '%') * ESCAPE_PERCENT |
           (byte == '&') * ESCAPE_ENTITY;
}

/* The first place from `at` on where one of these kinds may start, or the end of the text. */
static size_t next_candidate(struct reader text, size_t at, unsigned kinds)
{
    const lanes none = {0};
    const lanes backslash = kinds & ESCAPE_BACKSLASH ? ~none : none,
                percent = kinds & ESCAPE_PERCENT ? ~none : none,
                entity = kinds & ESCAPE_ENTITY ? ~none : none;

    for (; at + LANES <= text.left; at += LANES) {
        lanes bytes = *(const lanes *)(text.at + at);
        lanes hits = ((lanes)(bytes == '\\') & backslash) | ((lanes)(bytes == '%') & percent) |
                     ((lanes)(bytes == '&') & entity);
        uint64_t halves[2];

        memcpy(halves, &hits, sizeof halves);
        if (halves[0] | halves[1]) {
            size_t half = halves[0] == 0;
            return at + 8 * half + (size_t)__builtin_ctzll(le64toh(halves[half])) / 8;
        }
    }
    while (at < text.left && !(kind_of(text.at[at]) & kinds))
        at++;
    return at;
}

void unescape(struct reader text, unsigned kinds, struct unescaped *out)
{
    size_t copied = 0, len = 0;
    char *room = NULL;

    for (size_t at = 0; (at = next_candidate(text, at, kinds)) < text.left; at++) {
        unsigned kind = kind_of(text.at[at]), character = 0;
        size_t more =
            read_escape(kind, (struct reader){text.at + at + 1, text.left - at - 1}, &character);

        if (more == 0)
            continue;
        if (!room)
            room = buf_reserve(&out->text, text.left);
        memcpy(room + len, text.at + copied, at - copied);
        len += at - copied;
        at += more;
        copied = at + 1;
        ARRAY_ADD(&out->escapes, (struct escape){len, copied});
        room[len++] = (char)character;
        out->kinds |= kind;
    }
    if (room) {
        memcpy(room + len, text.at + copied, text.left - copied);
        buf_grew(&out->text, len + text.left - copied);
    }
}

size_t unescaped_source(const struct unescaped *layer, size_t at)
{
    const struct escape *list = layer->escapes.at;
    size_t before = 0; /* how many escapes stand before `at` */

    for (size_t most = layer->escapes.count; before < most;) {
        size_t middle = before + (most - before) / 2;

        if (list[middle].at < at)
            before = middle + 1;
        else
            most = middle;
    }
    return before ? list[before - 1].end + (at - list[before - 1].at - 1) : at;
}
