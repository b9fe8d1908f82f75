/* Writes JSON straight into a buffer, with no tree in between: for records, and for replies on the
 * paths that every request takes. Commas are added where they are due. `key` is a literal, or NULL
 * inside an array.
 *
 * The output is printable ASCII, so that an agent's text in an export can neither steer a terminal
 * nor suffer from a code page. */
#pragma once

#include "base/buf.h"

/* `bracket` is '{' or '[', and then '}' or ']'. */
void json_put_open(struct buf *out, const char *key, char bracket);
void json_put_close(struct buf *out, char bracket);

/* These write nothing for NULL. A string is UTF-8, as from JSON or buf_add_lossless; a text is any
 * bytes, which are written as json_text has them. */
void json_put_string(struct buf *out, const char *key, const char *string);
void json_put_text(struct buf *out, const char *key, const char *text);
void json_put_value(struct buf *out, const char *key, const json_t *value);
/* Each member of an object. */
void json_put_members(struct buf *out, const json_t *object);

void json_put_integer(struct buf *out, const char *key, int64_t number);
void json_put_bool(struct buf *out, const char *key, bool value);
/* RFC 3339 for Unix milliseconds; null for 0. */
void json_put_time(struct buf *out, const char *key, int64_t unix_ms);
