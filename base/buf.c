#include "base/buf.h"

#include <stdarg.h>
#include <stdio.h>

void buf_drop(struct buf *buf)
{
    wipe_free(buf->data);
    *buf = (struct buf){0};
}

char *buf_reserve(struct buf *buf, size_t len)
{
    if (len > SIZE_MAX / 4 - buf->len)
        out_of_memory();
    if (buf->len + len < buf->capacity)
        return buf->data + buf->len;

    size_t capacity = buf->capacity ? buf->capacity * 2 : 120;
    if (capacity <= buf->len + len)
        capacity = buf->len + len + 1;
    /* Not realloc, which would leave the old bytes behind. */
    char *data = xmalloc(capacity);
    if (buf->data)
        memcpy(data, buf->data, buf->len);
    data[buf->len] = '\0';
    wipe_free(buf->data);
    buf->data = data;
    buf->capacity = capacity;
    return data + buf->len;
}

void buf_grew(struct buf *buf, size_t len)
{
    buf->len += len;
    buf->data[buf->len] = '\0';
}

void buf_add(struct buf *buf, const void *bytes, size_t len)
{
    char *room = buf_reserve(buf, len);

    if (len == 0)
        return;
    memcpy(room, bytes, len);
    buf_grew(buf, len);
}

void buf_add_text(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_add_char(struct buf *buf, char c)
{
    buf_add(buf, &c, 1);
}

void buf_add_integer(struct buf *buf, int64_t number)
{
    char digits[24];
    size_t at = sizeof digits;

    for (uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
         rest || at == sizeof digits; rest /= 10)
        digits[--at] = (char)('0' + rest % 10);
    if (number < 0)
        digits[--at] = '-';
    buf_add(buf, digits + at, sizeof digits - at);
}

void buf_printf(struct buf *buf, const char *fmt, ...)
{
    size_t spare = buf->capacity - buf->len;
    va_list args;

    /* Usually it fits, and is formatted once. */
    va_start(args, fmt);
    int len = vsnprintf(spare ? buf->data + buf->len : NULL, spare, fmt, args);
    va_end(args);
    if (len >= 0 && (size_t)len < spare) {
        buf_grew(buf, (size_t)len);
        return;
    }
    if (spare)
        buf_grew(buf, 0);
    char *room = buf_reserve(buf, len < 0 ? SIZE_MAX : (size_t)len);
    va_start(args, fmt);
    (void)vsnprintf(room, (size_t)len + 1, fmt, args);
    va_end(args);
    buf_grew(buf, (size_t)len);
}

void buf_consume(struct buf *buf, size_t len)
{
    size_t rest = len < buf->len ? buf->len - len : 0;

    if (rest)
        memmove(buf->data, buf->data + len, rest);
    buf_truncate(buf, rest);
}

void buf_truncate(struct buf *buf, size_t len)
{
    if (len >= buf->len)
        return;
    buf->len = len;
    buf->data[len] = '\0';
}

const char *buf_text(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

struct reader buf_reader(const struct buf *buf)
{
    return reader_of(buf->data, buf->len);
}

char *buf_take(struct buf *buf)
{
    char *text = buf->data ? buf->data : xcalloc(1, 1);

    *buf = (struct buf){0};
    return text;
}
