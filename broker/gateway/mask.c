#include "broker/gateway/mask.h"

#include "base/text.h"

#include <string.h>
#include <sys/param.h>

void mask_drop(struct mask *mask)
{
    for (size_t i = 0; i < mask->count; i++)
        buf_drop(&mask->strings[i]);
    *mask = (struct mask){0};
}

static void keep(struct mask *mask, const char *text)
{
    if (mask->count == MASK_STRINGS_MAX) {
        mask->failed = true;
        return;
    }
    struct buf *string = &mask->strings[mask->count++];
    buf_add_text(string, text);
    mask->failed |= string->failed;
}

void mask_add(struct mask *mask, const char *secret)
{
    AUTO(buf) encoded = {0};

    if (!secret || !secret[0])
        return;
    keep(mask, secret);
    buf_add_percent(&encoded, reader_of_text(secret), "");
    if (encoded.failed)
        mask->failed = true;
    else if (encoded.len != strlen(secret))
        keep(mask, encoded.data);
}

size_t mask_longest(const struct mask *mask)
{
    size_t longest = 0;

    for (size_t i = 0; i < mask->count; i++)
        longest = MAX(longest, mask->strings[i].len);
    return longest;
}

enum { LANES = 16, STRIDE = 4 * LANES };
typedef char lanes __attribute__((vector_size(LANES), aligned(1), may_alias));

/* Whether a match could start in the next STRIDE bytes, by its first and its last byte. */
static bool may_start(const char *bytes, const struct buf *string)
{
    const lanes *firsts = (const lanes *)bytes, *lasts = (const lanes *)(bytes + string->len - 1);
    char first = string->data[0], last = string->data[string->len - 1];
    lanes hits =
        ((firsts[0] == first) & (lasts[0] == last)) | ((firsts[1] == first) & (lasts[1] == last)) |
        ((firsts[2] == first) & (lasts[2] == last)) | ((firsts[3] == first) & (lasts[3] == last));
    uint64_t halves[2];

    memcpy(halves, &hits, sizeof halves);
    return halves[0] | halves[1];
}

/* As memmem. Every byte of every reply passes here, so most are ruled out many at a time. */
static char *find(char *bytes, size_t len, const struct buf *string)
{
    size_t span = STRIDE + string->len - 1;

    for (; len >= span; bytes += STRIDE, len -= STRIDE) {
        if (!may_start(bytes, string))
            continue;
        for (size_t i = 0; i < STRIDE; i++)
            if (bytes[i] == string->data[0] && memcmp(bytes + i, string->data, string->len) == 0)
                return bytes + i;
    }
    return memmem(bytes, len, string->data, string->len);
}

void mask_apply(const struct mask *mask, char *bytes, size_t len)
{
    for (size_t i = 0; i < mask->count; i++) {
        const struct buf *string = &mask->strings[i];

        for (size_t at = 0; string->len && len - at >= string->len;) {
            char *found = find(bytes + at, len - at, string);
            if (!found)
                break;
            memset(found, '*', string->len);
            at = (size_t)(found - bytes) + string->len;
        }
    }
}

/* The longest end of `bytes` that is a proper start of `string`. */
static size_t overlap(const struct buf *string, struct reader bytes)
{
    for (size_t len = MIN(bytes.left, string->len - 1); len > 0; len--) {
        const uint8_t *tail = bytes.at + bytes.left - len;
        if (tail[0] == (uint8_t)string->data[0] && memcmp(tail, string->data, len) == 0)
            return len;
    }
    return 0;
}

size_t mask_partial(const struct mask *mask, struct reader bytes)
{
    size_t longest = 0;

    for (size_t i = 0; i < mask->count; i++) {
        size_t len = mask->strings[i].len ? overlap(&mask->strings[i], bytes) : 0;
        longest = MAX(longest, len);
    }
    return longest;
}
