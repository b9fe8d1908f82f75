/* Files that people write: templates, settings and profiles. */
#pragma once

#include "base/buf.h"

enum { DOCUMENT_MAX = 256 << 10 };

/* Appends the text as UTF-8 without a BOM. Reads UTF-8, and UTF-16 with or without a BOM. */
MUST_USE bool document_decode(struct reader in, struct buf *out, struct err *err);

/* Decodes, then parses one JSON object. A comment, a trailing comma or a repeated key is named by
 * line and column. document_load starts its errors with the path; "-" is standard input. */
MUST_USE bool document_parse(struct reader in, json_t **out, struct err *err);
MUST_USE bool document_load(const char *path, json_t **out, struct err *err);

/* Fails unless `value` is an object whose keys are all in the NULL-ended list. The error names the
 * key under `place` ("" at the top, or such as "allow[2]"), with the nearest valid key. */
MUST_USE bool document_check_keys(const json_t *value, const char *place, const char *const *keys,
                                  struct err *err);
