#include "base/reader.h"

#include <strings.h>

struct reader reader_of(const void *bytes, size_t len)
{
    return (struct reader){bytes ? bytes : "", len};
}

struct reader reader_of_text(const char *text)
{
    return reader_of(text, text ? strlen(text) : 0);
}

static struct reader advance(struct reader *in, size_t len)
{
    struct reader taken = {in->at, len};

    in->at += len;
    in->left -= len;
    return taken;
}

bool reader_take(struct reader *in, size_t len, struct reader *out)
{
    if (len > in->left)
        return false;
    struct reader taken = advance(in, len);
    if (out)
        *out = taken;
    return true;
}

bool reader_byte(struct reader *in, uint8_t *out)
{
    if (in->left == 0)
        return false;
    *out = *advance(in, 1).at;
    return true;
}

int reader_peek(const struct reader *in)
{
    return in->left ? *in->at : -1;
}

bool reader_u32(struct reader *in, uint32_t *out)
{
    struct reader word;

    if (!reader_take(in, 4, &word))
        return false;
    *out = (uint32_t)word.at[0] << 24 | (uint32_t)word.at[1] << 16 | (uint32_t)word.at[2] << 8 |
           word.at[3];
    return true;
}

bool reader_until(struct reader *in, const char *delimiter, struct reader *out)
{
    size_t len = strlen(delimiter);
    const uint8_t *found = in->left ? memmem(in->at, in->left, delimiter, len) : NULL;

    if (!found)
        return false;
    *out = advance(in, (size_t)(found - in->at));
    advance(in, len);
    return true;
}

bool reader_field(struct reader *in, char separator, struct reader *out)
{
    if (in->left == 0)
        return false;
    const uint8_t *found = memchr(in->at, separator, in->left);
    *out = advance(in, found ? (size_t)(found - in->at) : in->left);
    advance(in, found ? 1 : 0);
    return true;
}

static bool in_set(uint8_t byte, const char *set)
{
    return byte != 0 && strchr(set, byte) != NULL;
}

struct reader reader_span(struct reader *in, const char *set)
{
    size_t len = 0;

    while (len < in->left && in_set(in->at[len], set))
        len++;
    return advance(in, len);
}

bool reader_skip(struct reader *in, const char *prefix)
{
    size_t len = strlen(prefix);

    if (len > in->left || (len && memcmp(in->at, prefix, len) != 0))
        return false;
    advance(in, len);
    return true;
}

bool reader_skip_bom(struct reader *in)
{
    return reader_skip(in, "\xEF\xBB\xBF");
}

bool reader_chop(struct reader *in, const char *suffix)
{
    size_t len = strlen(suffix);

    if (len > in->left || (len && memcmp(in->at + in->left - len, suffix, len) != 0))
        return false;
    in->left -= len;
    return true;
}

bool reader_number(struct reader *in, unsigned base, uint64_t max, uint64_t *out)
{
    struct reader rest = *in;
    struct reader digits = reader_span(&rest, base == 16 ? "0123456789abcdefABCDEF" : "0123456789");
    uint64_t value = 0;
    uint8_t c;

    if (digits.left == 0)
        return false;
    while (reader_byte(&digits, &c)) {
        unsigned digit = c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10;
        if (digit > max || value > (max - digit) / base)
            return false;
        value = value * base + digit;
    }
    *in = rest;
    *out = value;
    return true;
}

struct reader reader_trim(struct reader in)
{
    reader_span(&in, " \t\r\n");
    while (in.left && in_set(in.at[in.left - 1], " \t\r\n"))
        in.left--;
    return in;
}

bool reader_is(struct reader in, const char *text)
{
    return reader_skip(&in, text) && in.left == 0;
}

bool reader_is_nocase(struct reader in, const char *text)
{
    return in.left == strlen(text) &&
           (in.left == 0 || strncasecmp((const char *)in.at, text, in.left) == 0);
}
