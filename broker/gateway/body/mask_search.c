#include "broker/gateway/body/mask_search.h"

#include "broker/gateway/body/unescape.h"

#include <endian.h>
#include <sys/param.h>

enum { LAYERS_MAX = 3, WORD = 8, BASE64_GROUP = 4 };

typedef uint8_t word __attribute__((vector_size(WORD), aligned(1), may_alias));

enum alphabet { PRINTABLE, BASE64 };

struct mask_scan {
    const struct fingerprint *prints;
    size_t count, shortest, longest;

    /* Where the search stands, from the outside in. This takes a match back to the reply. */
    char *out; /* the stretch of printable text */
    struct unescaped layers[LAYERS_MAX];
    size_t depth;  /* how many of the layers are in use */
    size_t offset; /* in the innermost of them, of what is being compared */
};

/* Each byte is 0xFF where `bytes` has one of the alphabet. BASE64 includes the form for URLs. */
static inline word members(enum alphabet alphabet, word bytes)
{
    if (alphabet == PRINTABLE)
        return (word)(bytes - ' ' <= '~' - ' ');
    return (word)(((bytes | 0x20) - 'a' <= 'z' - 'a') | (bytes - '/' <= '9' - '/') |
                  (bytes == '+') | (bytes == '-') | (bytes == '_'));
}

static inline bool has_word(enum alphabet alphabet, const uint8_t *bytes)
{
    return (uint64_t)members(alphabet, *(const word *)bytes) == UINT64_MAX;
}

static inline bool has_byte(enum alphabet alphabet, uint8_t byte)
{
    return members(alphabet, (word){byte})[0];
}

/* Takes the next stretch of at least `least` bytes of the alphabet. Such a stretch covers one of
 * the words that are sampled, so most bytes of other data are never read. */
static inline __attribute__((always_inline)) bool
take_stretch(struct reader *in, enum alphabet alphabet, size_t least, struct reader *out)
{
    size_t sample = least >= WORD ? WORD : 1, stride = least - sample + 1;

    for (size_t at = stride - 1; at + sample <= in->left; at += stride) {
        if (sample == WORD ? !has_word(alphabet, in->at + at) : !has_byte(alphabet, in->at[at]))
            continue;
        size_t start = at, end = at + sample;
        while (start >= WORD && has_word(alphabet, in->at + start - WORD))
            start -= WORD;
        while (end + WORD <= in->left && has_word(alphabet, in->at + end))
            end += WORD;
        if (end - start + 2 * (WORD - 1) < least)
            continue;
        while (start > 0 && has_byte(alphabet, in->at[start - 1]))
            start--;
        while (end < in->left && has_byte(alphabet, in->at[end]))
            end++;
        if (end - start >= least)
            return reader_take(in, start, NULL) && reader_take(in, end - start, out);
    }
    return false;
}

size_t printable_tail(struct reader text, size_t most)
{
    const uint8_t *end = text.at + text.left;
    size_t len = 0;

    most = MIN(most, text.left);
    while (len + WORD <= most && has_word(PRINTABLE, end - len - WORD))
        len += WORD;
    while (len < most && has_byte(PRINTABLE, *(end - len - 1)))
        len++;
    return len;
}

/* Whole escapes are overwritten, so that JSON stays JSON. */
static void on_match(void *arg, size_t start, size_t end)
{
    const struct mask_scan *search = arg;

    start += search->offset;
    end += search->offset;
    for (size_t i = search->depth; i-- > 0;) {
        start = unescaped_source(&search->layers[i], start);
        end = unescaped_source(&search->layers[i], end);
    }
    memset(search->out + start, '*', end - start);
}

struct decoded {
    struct mask_scan *search;
    size_t offset; /* of the part that is being compared */
};

/* Every digit goes that holds a bit of the credential. */
static void on_base64_match(void *arg, size_t start, size_t end)
{
    const struct decoded *decoded = arg;

    on_match(decoded->search, (decoded->offset + start) * 4 / 3,
             ((decoded->offset + end) * 4 + 2) / 3);
}

static size_t base64_len(size_t bytes)
{
    return (bytes * 4 + 2) / 3;
}

static word values_of(word digits)
{
    word small = (word)(digits >= 'a'), capital = (word)(digits - 'A' <= 'Z' - 'A');

    return (small & (digits - ('a' - 26))) | (capital & (digits - 'A')) |
           ((word)(digits - '0' <= 9) & (digits + (52 - '0'))) |
           ((word)((digits == '+') | (digits == '-')) & 62) |
           ((word)((digits == '/') | (digits == '_')) & 63);
}

/* The bytes of base64 whose digits have these values. It reads and writes whole words, closing the
 * gaps between the values in three steps. */
static struct reader decode(const uint8_t *values, size_t len, uint8_t *room)
{
    for (size_t in = 0, out = 0; in < len; in += WORD, out += WORD * 3 / 4) {
        uint64_t bits;

        memcpy(&bits, values + in, WORD);
        bits = be64toh(bits);
        bits = (bits & 0x003F003F003F003F) | (bits >> 2 & 0x0FC00FC00FC00FC0);
        bits = (bits & 0x00000FFF00000FFF) | (bits >> 4 & 0x00FFF00000FFF000);
        bits = htobe64((bits & 0xFFFFFF) << 16 | bits >> 32 << 40);
        memcpy(room + out, &bits, WORD);
    }
    return reader_of(room, len * 3 / 4);
}

/* Where the groups begin is not known, so each place is tried. */
static void search_base64(struct mask_scan *search, struct reader digits, size_t offset)
{
    AUTO(buf) scratch = {0};
    uint8_t *values = (uint8_t *)buf_reserve(&scratch, 2 * (digits.left + WORD));

    memcpy(values, digits.at, digits.left);
    memset(values + digits.left, 0, WORD);
    for (size_t at = 0; at < digits.left; at += WORD)
        *(word *)(values + at) = values_of(*(word *)(values + at));
    for (size_t skip = 0; skip < MIN(BASE64_GROUP, digits.left); skip++) {
        struct reader bytes =
            decode(values + skip, digits.left - skip, values + digits.left + WORD);
        struct reader stretch;

        search->offset = offset + skip;
        for (struct reader in = bytes; take_stretch(&in, PRINTABLE, search->shortest, &stretch);)
            fingerprints_find(search->prints, search->count, stretch, on_base64_match,
                              &(struct decoded){search, (size_t)(stretch.at - bytes.at)});
    }
}

/* Searches text[start] to text[end] of the innermost layer. */
static void search_part(struct mask_scan *search, const uint8_t *text, size_t start, size_t end)
{
    struct reader in = reader_of(text + start, end - start), digits;

    search->offset = start;
    fingerprints_find(search->prints, search->count, in, on_match, search);
    while (take_stretch(&in, BASE64, base64_len(search->shortest), &digits))
        search_base64(search, digits, (size_t)(digits.at - text));
}

/* The rest of the layer is as it was in the one before. */
static void search_near_escapes(struct mask_scan *search, const struct unescaped *layer)
{
    const struct escape *list = layer->escapes.at;
    size_t count = layer->escapes.count, near = base64_len(search->longest) + BASE64_GROUP;

    for (size_t i = 0; i < count; i++) {
        size_t start = list[i].at - MIN(list[i].at, near);

        while (i + 1 < count && list[i + 1].at - list[i].at <= 2 * near)
            i++;
        search_part(search, (const uint8_t *)layer->text.data, start,
                    MIN(list[i].at + near, layer->text.len));
    }
}

/* Undoes these kinds of escape, layer by layer. Returns the kinds that it met. */
static unsigned search_layers(struct mask_scan *search, struct reader text, unsigned kinds)
{
    unsigned met = 0;

    while (search->depth < LAYERS_MAX) {
        struct unescaped *layer = &search->layers[search->depth++];

        unescape(text, kinds, layer);
        if (!layer->kinds)
            break;
        met |= layer->kinds;
        search_near_escapes(search, layer);
        text = buf_reader(&layer->text);
    }
    while (search->depth)
        unescaped_drop(&search->layers[--search->depth]);
    return met;
}

static void search_stretch(struct mask_scan *search, struct reader text)
{
    search_part(search, text.at, 0, text.left);
    unsigned met = search_layers(search, text, ESCAPE_ANY);
    /* What looked like an escape may be part of the credential, or swallow its start, as in "100%"
     * before "41...". So each smaller set of the kinds that were met is tried too. */
    for (unsigned kinds = (met - 1) & met; kinds; kinds = (kinds - 1) & met)
        (void)search_layers(search, text, kinds);
}

void mask_search(const struct fingerprint *prints, size_t count, struct reader text, char *out)
{
    struct mask_scan search = {.prints = prints, .count = count, .shortest = SIZE_MAX};
    struct reader in = text, stretch;

    for (size_t i = 0; i < count; i++) {
        search.shortest = MIN(search.shortest, prints[i].len);
        search.longest = MAX(search.longest, prints[i].len);
    }
    while (count && take_stretch(&in, PRINTABLE, search.shortest, &stretch)) {
        search.out = out + (stretch.at - text.at);
        search_stretch(&search, stretch);
    }
}
