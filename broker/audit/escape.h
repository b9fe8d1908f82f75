/* An agent's text, made harmless for each place that it goes to. buf_add_printable is the one for
 * a terminal. */
#pragma once

#include "base/buf.h"

/* One cell, which no spreadsheet takes for a formula and no reader for a new line. */
void buf_add_csv(struct buf *out, const char *text);

/* Text for an HTML element or a quoted attribute. */
void buf_add_html(struct buf *out, const char *text);

/* Text that is JSON already, or a damaged record that may not be, in printable ASCII alone. With
 * `in_html` also without <, > and &. New JSON is written with base/json_put.h. */
void buf_add_ascii_json(struct buf *out, struct reader json, bool in_html);
