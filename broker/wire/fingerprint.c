#include "broker/wire/fingerprint.h"

#include <sodium.h>
#include <sys/param.h>

/* The rolling hash of a text is the sum of text[i] * power[i], modulo 2^32, with the powers of a
 * base that the key gives. Let sums[i] be that of the first i bytes. Then the window at i matches
 * only if
 *
 *     sums[i + len] - sums[i] == rolling * power[i]
 *
 * so one pass over the text serves all fingerprints. Every step takes LANES places at a time. */
enum { LANES = 8, BLOCK = 2048, SPAN_MAX = BLOCK + FINGERPRINT_LEN_MAX + 2 * LANES };

typedef uint32_t lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define INLINE inline __attribute__((always_inline))

static struct {
    bool set;
    uint8_t bytes[crypto_generichash_BYTES];
    uint32_t base;
    size_t powers; /* how many are filled in; most processes never touch the other pages */
} key;

static _Alignas(64) uint32_t power[SPAN_MAX], sums[SPAN_MAX];

static void expand_key(void)
{
    struct reader in = reader_of(key.bytes, sizeof key.bytes);

    key.set = reader_u32(&in, &key.base);
    key.base = (key.base & ~7U) | 5; /* such a number has the longest cycle of powers */
    power[0] = 1;
    key.powers = 1;
}

void fingerprint_set_key(const char *text)
{
    (void)crypto_generichash(key.bytes, sizeof key.bytes, (const uint8_t *)text, strlen(text), NULL,
                             0);
    expand_key();
}

static void prepare(size_t powers)
{
    if (!key.set) {
        randombytes_buf(key.bytes, sizeof key.bytes);
        expand_key();
    }
    for (; key.powers < powers; key.powers++)
        power[key.powers] = power[key.powers - 1] * key.base;
}

static INLINE uint8_t fold(uint8_t byte)
{
    return (uint8_t)(byte + (-(byte == ' ') & ('+' - ' ')));
}

static void digest_of(const uint8_t *text, size_t len, uint8_t out[FINGERPRINT_DIGEST_SIZE])
{
    crypto_generichash_state state;
    uint8_t folded[64];

    (void)crypto_generichash_init(&state, NULL, 0, FINGERPRINT_DIGEST_SIZE);
    (void)crypto_generichash_update(&state, key.bytes, sizeof key.bytes);
    for (size_t at = 0; at < len; at += sizeof folded) {
        size_t part = MIN(len - at, sizeof folded);

        for (size_t i = 0; i < part; i++)
            folded[i] = fold(text[at + i]);
        (void)crypto_generichash_update(&state, folded, part);
    }
    (void)crypto_generichash_final(&state, out, FINGERPRINT_DIGEST_SIZE);
    explicit_bzero(folded, sizeof folded);
    explicit_bzero(&state, sizeof state);
}

static struct reader longest_stretch(const uint8_t *text)
{
    struct reader longest = reader_of(text, 0);

    for (size_t len = 0; *text; text++) {
        len = (uint8_t)(*text - ' ') <= '~' - ' ' ? len + 1 : 0;
        if (len > longest.left)
            longest = reader_of(text + 1 - len, len);
    }
    return longest;
}

struct fingerprint fingerprint_of(const char *secret)
{
    struct reader text = longest_stretch((const uint8_t *)secret);
    struct fingerprint print = {.len = (uint32_t)MIN(text.left, FINGERPRINT_LEN_MAX)};

    prepare(print.len);
    for (size_t i = 0; i < print.len; i++)
        print.rolling += fold(text.at[i]) * power[i];
    digest_of(text.at, print.len, print.digest);
    return print;
}

json_t *fingerprint_write(const struct fingerprint *print)
{
    char digest[2 * FINGERPRINT_DIGEST_SIZE + 1];

    (void)sodium_bin2hex(digest, sizeof digest, print->digest, sizeof print->digest);
    return json_pack("[I, I, s]", (json_int_t)print->len, (json_int_t)print->rolling, digest);
}

bool fingerprint_read(const json_t *value, struct fingerprint *out)
{
    json_int_t len = json_integer_value(json_array_get(value, 0));
    const char *digest = json_string_value(json_array_get(value, 2));

    out->len = (uint32_t)len;
    out->rolling = (uint32_t)json_integer_value(json_array_get(value, 1));
    return len > 0 && len <= FINGERPRINT_LEN_MAX && digest &&
           strlen(digest) == 2 * sizeof out->digest &&
           sodium_hex2bin(out->digest, sizeof out->digest, digest, strlen(digest), NULL, NULL,
                          NULL) == 0;
}

/* Fills sums[0] to sums[len]. */
static INLINE void sum_up(const uint8_t *restrict text, size_t len)
{
    enum { STEP = 4 * LANES };
    uint32_t *terms = sums + LANES; /* each is read before a sum takes its place */
    size_t at = 0;
    lanes sum = {0};

    memset(sums, 0, LANES * sizeof *sums);
    /* A loop of a fixed length is one that compilers take many at a time. */
    for (; at + STEP <= len; at += STEP)
        for (size_t i = 0; i < STEP; i++)
            terms[at + i] = fold(text[at + i]) * power[at + i];
    for (; at < len; at++)
        terms[at] = fold(text[at]) * power[at];
    /* sums[i] is sums[i - LANES] and the LANES terms before i. */
    for (at = 0; at <= len; at += LANES) {
        lanes step = {0};

#pragma GCC unroll 8
        for (size_t i = 0; i < LANES; i++)
            step += *(lanes *)&sums[at + i];
        *(lanes *)&sums[at] = sum += step;
    }
}

/* It may look at a few windows more than it is asked to. */
static INLINE bool may_match(const struct fingerprint *print, size_t windows)
{
    lanes hits = {0};
    uint64_t words[sizeof hits / sizeof(uint64_t)];

    for (size_t i = 0; i < windows; i += LANES)
        hits |= (lanes)(*(lanes *)&sums[i + print->len] - *(lanes *)&sums[i] ==
                        *(lanes *)&power[i] * print->rolling);
    memcpy(words, &hits, sizeof words);
    return words[0] | words[1] | words[2] | words[3];
}

static bool matches_at(const struct fingerprint *print, const uint8_t *block, size_t at)
{
    uint8_t digest[FINGERPRINT_DIGEST_SIZE];

    if (sums[at + print->len] - sums[at] != power[at] * print->rolling)
        return false;
    digest_of(block + at, print->len, digest);
    return sodium_memcmp(digest, print->digest, sizeof digest) == 0;
}

static INLINE void find(const struct fingerprint *prints, size_t count, struct reader text,
                        match_handler *handler, void *arg)
{
    size_t longest = 0;

    for (size_t i = 0; i < count; i++)
        if (prints[i].len <= text.left)
            longest = MAX(longest, prints[i].len);
    if (longest == 0)
        return;
    size_t span = MIN(text.left, BLOCK + longest - 1);
    prepare(span + LANES);
    for (size_t start = 0; start < text.left; start += BLOCK) {
        size_t len = MIN(text.left - start, span);

        sum_up(text.at + start, len);
        for (const struct fingerprint *print = prints; print < prints + count; print++) {
            size_t windows = print->len <= len ? MIN(len - print->len + 1, BLOCK) : 0;

            if (windows == 0 || !may_match(print, windows))
                continue;
            for (size_t at = 0; at < windows; at++)
                if (matches_at(print, text.at + start, at))
                    handler(arg, start + at, start + at + print->len);
        }
    }
    explicit_bzero(sums, (span + LANES) * sizeof *sums); /* the text can be read back from them */
}

#ifdef __x86_64__
/* The same code again: the baseline instruction set cannot multiply such lanes. */
__attribute__((target("avx2"))) static void find_with_avx2(const struct fingerprint *prints,
                                                           size_t count, struct reader text,
                                                           match_handler *handler, void *arg)
{
    find(prints, count, text, handler, arg);
}
#endif

void fingerprints_find(const struct fingerprint *prints, size_t count, struct reader text,
                       match_handler *handler, void *arg)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        find_with_avx2(prints, count, text, handler, arg);
        return;
    }
#endif
    find(prints, count, text, handler, arg);
}
