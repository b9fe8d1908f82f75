/* The agent API's replies in plain words, for a terminal or a model. */
#pragma once

#include "base/buf.h"

typedef void describe_fn(const json_t *reply, struct buf *out);

void describe_grants(const json_t *reply, struct buf *out);
void describe_refusal(const json_t *reply, struct buf *out);
void describe_returned(const json_t *reply, struct buf *out);

/* Both write to standard output; JSON goes on one line. */
MUST_USE bool print_text(const struct buf *text, struct err *err);
MUST_USE bool print_line_of_json(const json_t *value, struct err *err);
