/* A growing byte buffer that always ends in NUL, and is wiped whenever it moves or is dropped. */
#pragma once

#include "base/err.h"
#include "base/reader.h"

struct buf {
    char *data; /* NULL until something is added */
    size_t len, capacity;
};

void buf_drop(struct buf *buf);
void buf_add(struct buf *buf, const void *bytes, size_t len);
void buf_add_text(struct buf *buf, const char *text);
void buf_add_char(struct buf *buf, char c);
void buf_add_integer(struct buf *buf, int64_t number);
PRINTF(2, 3) void buf_printf(struct buf *buf, const char *fmt, ...);

/* Room for `len` more bytes. Write there, then say how many with buf_grew. */
char *buf_reserve(struct buf *buf, size_t len);
void buf_grew(struct buf *buf, size_t len);
/* Removes the first `len` bytes. */
void buf_consume(struct buf *buf, size_t len);
/* Keeps only the first `len` bytes. */
void buf_truncate(struct buf *buf, size_t len);

/* The contents as a string; never NULL. */
const char *buf_text(const struct buf *buf);
/* A view of the contents, which is valid until the buffer changes. */
struct reader buf_reader(const struct buf *buf);
/* Hands the string over and empties the buffer. */
NEVER_NULL char *buf_take(struct buf *buf);
